#include <tiledag/nodes/matmul/cuda/factors.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include <fmt/core.h>

#include <tiledag/codegen/cuda/node_source.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/passes/simplify.h>

namespace tiledag::detail::gemm {
namespace {

constexpr int kFirstWithAsyncCopies = 80;  // and with bf16 and TF32 tensor cores

/// Whether a slot's every value is one of `dtype`: a widened one, or a choice among such.
bool is_exactly(const FlatGraph& graph, DType dtype) {
  std::vector<bool> exact(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (holds_all(dtype, node.dtype)) {
      exact[id] = true;
    } else if (node.dtype == DType::f32 && node.op == Op::constant) {
      exact[id] = is_representable(node.immediate, node.dtype, dtype);
    } else if (node.dtype == DType::f32) {
      switch (node.op) {
        case Op::cast:
        case Op::neg:
        case Op::abs: exact[id] = exact[node.args[0]]; break;
        case Op::min:
        case Op::max: exact[id] = exact[node.args[0]] && exact[node.args[1]]; break;
        case Op::select: exact[id] = exact[node.args[1]] && exact[node.args[2]]; break;
        default: break;
      }
    }
  }
  return exact[graph.outputs[0].value];
}

std::optional<DType> tensor_core_terms(const Product& product, int architecture, bool fast_math) {
  // One row is bound by memory, whatever multiplies it.
  if (product.dtype != DType::f32 || product.m == 1) return std::nullopt;
  const auto both_are = [&](DType dtype) {
    return is_exactly(product.x.graph, dtype) && is_exactly(product.y.graph, dtype);
  };
  if (both_are(DType::f16)) return DType::f16;
  if (architecture < kFirstWithAsyncCopies) return std::nullopt;
  if (both_are(DType::bf16)) return DType::bf16;
  return fast_math ? std::optional(DType::f32) : std::nullopt;
}

void narrow_to(DType dtype, FlatGraph& graph) {
  NodeId& value = graph.outputs[0].value;
  if (graph[value].dtype == dtype) return;
  graph.nodes.push_back({Op::cast, dtype, {value}, Round::RINT});
  value = graph.size() - 1;
  graph = simplify(graph);
}

int async_copy_bytes(const CudaFactor& factor, DType terms) {
  const std::optional<size_t> plain = factor.slot.plain_operand();
  if (!plain || factor.slot.operands[*plain].dtype != terms) return 0;
  const int alignment = row_alignment(factor.slot.operands[*plain], factor.along_depth ? 1 : 0);
  const auto line = static_cast<int>(factor.extent_of_vectors() % 16) * size_of(terms);
  const int bytes = alignment == 0 ? 0 : std::gcd(alignment, line);
  return bytes >= 4 ? bytes : 0;
}

}  // namespace

int CudaFactor::registers_for(int lanes) const {
  if (copy_bytes > 0) return 0;
  const size_t axis = along_depth ? 1 : 0;
  const auto part = static_cast<int>(std::gcd(extent_of_vectors(), lanes));
  int registers = 0;
  for (const Operand& operand : slot.operands) {
    if (operand.storage == Storage::index) continue;
    const int size = size_of(operand.dtype);
    const int loaded = operand.strides[axis] == 0 ? lanes / part : lanes;
    const int access = std::max(std::min(row_alignment(operand, axis), part * size), size);
    registers += access < 4 ? loaded : loaded * size / 4;
  }
  return registers;
}

std::string CudaFactor::describe(std::string_view side) const {
  return fmt::format(
      "along {}, {}", along_depth ? "k" : side,
      copy_bytes > 0 ? fmt::format("by cp.async of {} bytes", copy_bytes) : "through registers");
}

Product oriented_for_cuda(const Product& product, int64_t few_rows) {
  const bool transposes = std::min(product.m, product.n) <= few_rows
                              ? product.n < product.m
                              : product.out.spacing(kRows) < product.out.spacing(kColumns);
  return transposes ? product.transposed() : product;
}

CudaProduct cuda_product_of(const Product& product) {
  const auto factor = [](const Slot& slot) {
    return CudaFactor{slot, slot.spacing(kDepth) <= slot.spacing(kSide)};
  };
  return {std::nullopt, factor(product.x), factor(product.y), product.out};
}

CudaProduct cuda_product_of(const Product& product, const GpuTarget& target, bool fast_math) {
  CudaProduct slots = cuda_product_of(product);
  slots.terms = tensor_core_terms(product, target.architecture, fast_math);
  if (!slots.terms) return slots;
  for (CudaFactor* factor : {&slots.left, &slots.right}) {
    narrow_to(*slots.terms, factor->slot.graph);
    if (target.architecture >= kFirstWithAsyncCopies) {
      factor->copy_bytes = async_copy_bytes(*factor, *slots.terms);
    }
  }
  return slots;
}

}  // namespace tiledag::detail::gemm
