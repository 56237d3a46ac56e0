#pragma once

// The part of XLA's C interface for custom calls that we use, so that building needs no JAX. It is
// version 0.3 of xla/ffi/api/c_api.h, which later versions only append to.
// tests/python/frameworks/test_jax.py checks each offset against the installed header.

#include <cstddef>
#include <cstdint>

namespace tiledag::python::xla {

inline constexpr int kMajorVersion = 0;
inline constexpr int kMinorVersion = 3;
inline constexpr int kMetadataExtension = 1;
inline constexpr int kInvalidArgument = 3;

struct Failure;

struct Extension {
  size_t struct_size;
  int type;
  Extension* next;
};

struct Version {
  size_t struct_size;
  Extension* extension_start;
  int major_version;
  int minor_version;
};

struct Metadata {
  size_t struct_size;
  Version api_version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension extension_base;
  Metadata* metadata;
};

/// Dense and row-major.
struct Buffer {
  size_t struct_size;
  Extension* extension_start;
  int dtype;
  void* data;
  int64_t rank;
  int64_t* dims;
};

struct Buffers {
  size_t struct_size;
  Extension* extension_start;
  int64_t size;
  int* types;
  Buffer** args;
};

struct Text {
  const char* ptr;
  size_t len;
};

struct Array {
  int dtype;
  size_t size;
  void* data;
};

/// In the order of their names.
struct Attributes {
  size_t struct_size;
  Extension* extension_start;
  int64_t size;
  int* types;
  Text** names;
  void** attrs;
};

struct NewFailure {
  size_t struct_size;
  Extension* extension_start;
  const char* message;
  int errc;
};

struct StreamQuery {
  size_t struct_size;
  Extension* extension_start;
  void* ctx;
  void* stream;
};

struct DeviceQuery {
  size_t struct_size;
  Extension* extension_start;
  void* ctx;
  int32_t device_ordinal;
};

struct Api {
  size_t struct_size;
  Extension* extension_start;
  Version api_version;
  const void* internal_api;
  Failure* (*new_failure)(NewFailure*);
  void* unused_1[3];
  Failure* (*get_stream)(StreamQuery*);
  void* unused_2[12];
  Failure* (*get_device)(DeviceQuery*);
};

struct CallFrame {
  size_t struct_size;
  Extension* extension_start;
  const Api* api;
  void* ctx;
  int stage;
  Buffers args;
  Buffers rets;
  Attributes attrs;
};

}  // namespace tiledag::python::xla
