#include <tiledag/dag/passes/narrow_compare.h>

#include <tiledag/dag/formulas/exact_compare.h>
#include <tiledag/dag/formulas/value_access.h>

namespace tiledag::detail {
namespace {

/// The side of a comparison that is the widened float; -1 if it is not of that kind.
int widened_side(const FlatGraph& graph, const Node& node) {
  if (node.op != Op::compare || node.mode == Cmp::EQ || node.mode == Cmp::NE) return -1;
  for (const int side : {0, 1}) {
    const Node& wide = graph[node.args[side]];
    const Op bound = graph[node.args[1 - side]].op;
    if (wide.op != Op::cast || wide.dtype != DType::f32 ||
        (bound != Op::constant && bound != Op::var))
      continue;
    const DType narrow = graph[wide.args[0]].dtype;
    if (narrow == DType::f16 || narrow == DType::bf16) return side;
  }
  return -1;
}

Value ordered_by_bits(Cmp::Mode relation, const Value& x, Value bound) {
  const auto sign = static_cast<int32_t>(format_of(x.dtype()).sign_bit());
  const auto minus_infinity = sign + static_cast<int32_t>(format_of(x.dtype()).overflow());
  Value bits = bitcast(x, DType::i16);
  if (relation == Cmp::GT || relation == Cmp::GE) {
    bits = bits ^ sign;
    bound = -bound;
  }
  // The greatest narrow float that passes, counted in steps from zero.
  const bool is_strict = relation == Cmp::LT || relation == Cmp::GT;
  const Value edge =
      cast(bitcast(cast(bound, x.dtype(), is_strict ? Round::CEIL : Round::FLOOR), DType::u16),
           DType::i32);
  const Value greatest = select(edge >= sign, sign - edge, edge) - (is_strict ? 1 : 0);

  // As signed integers, all negative floats lie below the positive ones, but in reverse. So one
  // test bounds the positive ones, and a range that ends at -inf bounds the negative ones and drops
  // NaN.
  const Value first = select(greatest < 0, sign - greatest, 0);
  const Value count =
      select(bound == bound, minus_infinity + 1 - first, 0);  // NOLINT(misc-redundant-expression)
  const auto low_bits = [](const Value& value) { return cast(value, DType::i16); };
  return (bits <= low_bits(select(greatest < 0, -1, greatest))) &
         (bits + low_bits(sign - first) < low_bits(count - sign));
}

}  // namespace

FlatGraph compare_in_sixteen_bits(const FlatGraph& graph) {
  std::vector<bool> has_other_use(graph.nodes.size());
  for (const GraphOutput& output : graph.outputs) has_other_use[output.value] = true;
  for (const Node& node : graph.nodes) {
    if (widened_side(graph, node) >= 0) continue;
    for (const NodeId arg : node.args) has_other_use[arg] = true;
  }
  const Node* original = graph.nodes.data();
  return rewrite(graph, [&](Builder& builder, const Node& node) {
    const Node& written = *original++;
    const int side = widened_side(graph, written);
    if (side < 0 || has_other_use[written.args[side]] ||
        builder.node(node.args[side]).op != Op::cast)
      return builder.add(node);
    const auto relation = static_cast<Cmp::Mode>(node.mode);
    const Value x = value_of(builder, builder.node(node.args[side]).args[0]);
    const Value bound = value_of(builder, node.args[1 - side]);
    return rounded_node(builder,
                        ordered_by_bits(side == 0 ? relation : mirrored(relation), x, bound));
  });
}

}  // namespace tiledag::detail
