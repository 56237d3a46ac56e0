#pragma once

// A hand-written node's template and its slots in, one CUDA kernel out. The source has, in order:
//   the helpers of device_helpers.cpp that it names (f32, Index, Divisor, combine_in_warp ...),
//   slots.cuh, which says what a slot can do,
//   a struct for each slot, `struct Params`, and the formulas,
//   the preamble, the headers, and the kernel.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tiledag/codegen/cuda/emit_cuda.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

/// A member of `struct Params`, which a kernel takes by value. A new value compiles nothing.
struct CudaParam {
  enum Kind : uint8_t { index, divisor };  ///< Index or Divisor
  std::string name;
  Kind kind = index;
  /// One value. An array has `is_array` set, and at least one.
  std::vector<int64_t> values;
  bool is_array = false;
};

struct CudaNodeSource {
  /// Each is a variable of the body, of that name. Its type is the name with a capital and "Slot".
  std::vector<std::pair<std::string, Slot>> slots;
  std::vector<CudaParam> params;
  /// Elementwise graphs of the node's own, with no Vars. Each is a device function of its graph's
  /// name, which takes all the inputs by value, then the outputs by reference.
  std::vector<FlatGraph> formulas;
  std::string preamble;  ///< such as the constants that the headers are written in terms of
  /// Paths under tiledag/, such as "nodes/max_pool/cuda/max_pool.cuh". What they include comes too.
  std::vector<std::string> headers;
  /// The kernel's statements. They see the slots, `params`, and `void* workspace`.
  std::string body;

  uint32_t threads = 256;  ///< in a block
  /// If not 0, the blocks that must fit one multiprocessor.
  int resident_blocks = 0;
  /// Index has 64 bits if this is set, or if a slot's offsets, a slot's count of elements, or a
  /// param needs more than 31.
  bool wide_indices = false;

  void add_index(std::string name, int64_t value) {
    params.push_back({std::move(name), CudaParam::index, {value}});
  }
  void add_divisor(std::string name, int64_t value) {
    params.push_back({std::move(name), CudaParam::divisor, {value}});
  }
  /// An array of Divisors, for move_to.
  void add_extents(std::string name, const Dims& extents) {
    std::vector<int64_t> values(std::max<size_t>(extents.size(), 1), 1);
    std::ranges::copy(extents, values.begin());
    params.push_back({std::move(name), CudaParam::divisor, std::move(values), true});
  }
};

/// The most bytes, up to 16, that the address of each of a tensor's rows along an axis is a
/// multiple of; 0 where the elements along it are not adjacent.
int row_alignment(const Operand& operand, size_t axis);

/// The kernel's parameters are the step's addresses, the workspace's, the step's scalars, and then
/// the bytes that node_params_bytes gives.
CudaSource emit_cuda_node(const NodeStep& step, const CudaNodeSource& source, int architecture);
std::vector<uint8_t> node_params_bytes(const CudaNodeSource& source);

/// The text of a .cuh file of the library. CMake writes this function.
std::string_view embedded_header(std::string_view path);

}  // namespace tiledag::detail
