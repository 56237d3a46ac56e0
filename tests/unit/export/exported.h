#pragma once

// Exports cases, builds them into one shared library as a user would, and calls them. All that is
// known of each function is what its header's comments say.

#include <string>
#include <vector>

#include "support/cases/random_case.h"
#include "support/scratch_folder.h"

namespace tiledag::test {

/// tiledag_options, as format 1 has it.
struct ExportedOptions {
  const int64_t* const* strides = nullptr;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
  void* stream = nullptr;
  void (*parallel_for)(void* context, int tasks, void (*task)(void*, int), void* work) = nullptr;
  void* context = nullptr;
  int threads = 0;
};

struct ExportedTensor {
  bool is_packed = false;
  std::vector<std::string> extents;
  std::vector<std::string> strides;  ///< none if they must be given
  bool needs_strides = false;
  int may_be = -1;  ///< the first input that it may be

  Dims shape(const Dims& sizes) const;
  Dims dense_strides(const Dims& sizes) const;
};

struct ExportedFunction {
  std::vector<ExportedTensor> tensors;
  Dims example;  ///< the sizes that it was exported with
  Dims least;
  int (*run)(void* const* tensors, const uint64_t* vars, const int64_t* sizes,
             const ExportedOptions*) = nullptr;
  int64_t (*workspace_bytes)(const int64_t* sizes, const ExportedOptions*) = nullptr;
  const char* (*schedule)(const int64_t* sizes, const ExportedOptions*) = nullptr;
};

SpecList specs_of(const Case& call);
std::string target_for(Device device);
/// Why exports for the device cannot be built and run here; empty if they can.
std::string why_no_exports(Device device);

std::vector<ExportedFunction> build_exports(const std::vector<Case>& cases, Device device,
                                            const ScratchFolder& folder);

}  // namespace tiledag::test
