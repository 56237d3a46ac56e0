#include <algorithm>
#include <cmath>

#include <tiledag/dag/lowering/casts.h>
#include <tiledag/dag/lowering/short_nans.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::numerics {
namespace {

constexpr uint64_t kLowHalf = 0xFFFF;

bool is_at_most_a_sign(const FlatGraph& graph, const Node& node) {
  const auto is_sign = [](const Node& bits) {
    return bits.op == Op::constant && bits.immediate == format_of(DType::f32).sign_bit();
  };
  return is_sign(node) ||
         (node.op == Op::bit_and && (is_sign(graph[node.args[0]]) || is_sign(graph[node.args[1]])));
}

}  // namespace

std::optional<Expr> ShortNans::to_bf16(Expr x) {
  catch_up(x);
  return holds_[x.id()] ? std::optional(short_nan_to_bf16(x)) : std::nullopt;
}

std::optional<Expr> ShortNans::number_to_f32(Expr x) {
  catch_up(x);
  if (!is_number_[x.id()]) return std::nullopt;
  const Expr rounded = cast(x, DType::f32);
  const Expr shortened = select(is_nan(rounded), NAN, rounded);
  catch_up(shortened);
  if (!shortened.known_bits()) holds_[shortened.id()] = true;
  return shortened;
}

void ShortNans::catch_up(Expr x) {
  const FlatGraph& graph = x.builder().graph();
  for (auto id = static_cast<NodeId>(holds_.size()); id <= x.id(); ++id) {
    const Node& node = graph[id];
    holds_.push_back(bits_of(node.dtype) == 32 && follows(graph, node));
    is_number_.push_back(
        node.op != Op::input &&
        std::ranges::all_of(node.args, [&](NodeId arg) -> bool { return is_number_[arg]; }));
  }
}

bool ShortNans::follows(const FlatGraph& graph, const Node& node) const {
  const auto holds = [&](NodeId id) -> bool { return holds_[id]; };
  const Args& args = node.args;
  switch (node.op) {
    case Op::constant:
      return !is_nan_bits(node.immediate, DType::f32) || (node.immediate & kLowHalf) == 0;
    case Op::bitcast: return holds(args[0]);
    case Op::select: return holds(args[1]) && holds(args[2]);
    case Op::cast: return is_float(node.dtype) && is_integer(graph[args[0]].dtype);
    case Op::shl: return graph[args[1]].op == Op::constant && graph[args[1]].immediate >= 16;
    // Clearing bits makes no NaN of a number.
    case Op::bit_and: return holds(args[0]) || holds(args[1]);
    case Op::bit_or:
    case Op::bit_xor:
      return (holds(args[0]) && is_at_most_a_sign(graph, graph[args[1]])) ||
             (holds(args[1]) && is_at_most_a_sign(graph, graph[args[0]]));
    case Op::neg:
    case Op::abs:
    case Op::sqrt:
    case Op::round:
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div:
    case Op::min:
    case Op::max:
    case Op::fma:
    case Op::reduce_sum:
    case Op::reduce_prod:
    case Op::reduce_max:
    case Op::reduce_min: return is_float(node.dtype) && std::ranges::all_of(args, holds);
    default: return false;
  }
}

}  // namespace tiledag::detail::numerics
