#include <tiledag/verify/proofs.h>

#include <algorithm>
#include <numeric>

#include <tiledag/build_config.h>
#include <tiledag/dag/formulas/functions.h>
#include <tiledag/dag/formulas/value_access.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/passes/simplify.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail::verify {
namespace {

/// Copies a graph into a builder, and gives the nodes of its outputs.
std::vector<NodeId> copied_outputs(Builder& builder, const FlatGraph& graph,
                                   const std::function<NodeId(const Node&)>& input) {
  std::vector<NodeId> copies;
  for (Node node : graph.nodes) {
    for (NodeId& arg : node.args) arg = copies[arg];
    copies.push_back(node.op == Op::input ? input(node) : builder.add(node));
  }
  std::vector<NodeId> outputs;
  outputs.reserve(graph.outputs.size());
  for (const GraphOutput& output : graph.outputs) outputs.push_back(copies[output.value]);
  return outputs;
}

/// An unknown's part of a case's number.
Value field_of(const Value& number, int first_bit, DType dtype) {
  const Value bits = number >> first_bit;
  if (dtype == DType::boolean) return (bits & 1) != 0;
  return bitcast(cast(bits, integer_dtype(bits_of(dtype), false)), dtype);
}

Value have_other_bits(const Value& a, const Value& b) {
  if (!is_float(a.dtype())) return a != b;
  const DType word = integer_dtype(bits_of(a.dtype()), false);
  return (bitcast(a, word) != bitcast(b, word)) & !(is_nan(a) & is_nan(b));
}

/// The case's number is the sum of the three inputs. The output is the least sum of the first two
/// for which the operators differ, or all ones.
Graph sweep_graph(const Space& space) {
  Builder builder("sweep");
  builder.graph().fast_math = space.operators[0].graph.fast_math;
  const Value rows = value_of(builder, builder.input(DType::u32));
  const Value in_block = rows + value_of(builder, builder.input(DType::u32));
  const Value number = in_block + value_of(builder, builder.input(DType::u32));
  std::vector<NodeId> fields;
  int first_bit = 0;
  for (const Unknown& unknown : space.unknowns) {
    fields.push_back(unknown.is_read
                         ? rounded_node(builder, field_of(number, first_bit, unknown.dtype))
                         : builder.constant_bits(unknown.dtype, 0));
    if (unknown.is_read) first_bit += std::popcount(all_ones(unknown.dtype));
  }
  const auto field = [&](const Node& input) { return fields[input.immediate]; };
  const std::vector<NodeId> a = copied_outputs(builder, space.operators[0].graph, field);
  const std::vector<NodeId> b = copied_outputs(builder, space.operators[1].graph, field);
  Value differs = false;
  for (size_t i = 0; i < a.size(); ++i) {
    differs = differs | have_other_bits(value_of(builder, a[i]), value_of(builder, b[i]));
  }
  builder.output(rounded_node(builder, amin(select(differs, in_block, UINT32_MAX))));
  return Graph(std::move(builder).finish());
}

Case numbered_case(const Space& space, uint64_t number) {
  Case values;
  for (const Unknown& unknown : space.unknowns) {
    const uint64_t ones = unknown.is_read ? all_ones(unknown.dtype) : 0;
    values.push_back({unknown.dtype, {1}, {number & ones}});
    number >>= std::popcount(ones);
  }
  return values;
}

bool have_one_precision(const Space& space) {
  return space.operators[0].graph.fast_math == space.operators[1].graph.fast_math;
}

}  // namespace

bool simplify_alike(const Space& space) {
  Builder builder("both");
  std::optional<Dims> domain;
  for (const Closed& each : space.operators) {
    const ShapedGraph shaped = infer_shapes(each.graph, call_shapes(each.call, space.unknowns));
    // Leaves with one number are one value only if they also have one meaning and shape.
    if (builder.graph().inputs.empty()) builder.graph().inputs = shaped.graph.inputs;
    for (NodeId id = 0; id < shaped.graph.size(); ++id) {
      const Node& node = shaped.graph[id];
      const InputKind kind =
          node.op == Op::input ? shaped.graph.inputs[node.immediate].kind : InputKind::tensor;
      if (node.op == Op::input && kind != builder.graph().inputs[node.immediate].kind) return false;
      if (node.op != Op::domain && kind != InputKind::packed) continue;
      if (domain && *domain != shaped.shapes[id]) return false;
      domain = shaped.shapes[id];
    }
    const auto input = [&](const Node& node) { return builder.add(node); };
    const std::vector<NodeId> outputs = copied_outputs(builder, shaped.graph, input);
    for (size_t i = 0; i < outputs.size(); ++i) {
      builder.output(outputs[i], {}, shaped.graph.outputs[i].packed);
    }
  }
  const std::vector<GraphOutput> outputs = simplify(std::move(builder).finish()).outputs;
  const auto half = outputs.begin() + static_cast<ptrdiff_t>(outputs.size() / 2);
  return have_one_precision(space) &&
         std::equal(outputs.begin(), half, half, [](const GraphOutput& a, const GraphOutput& b) {
           return a.value == b.value && a.packed == b.packed;
         });
}

bool can_sweep(const Space& space) {
  constexpr int64_t kMostInstructions = kHasLlvm ? int64_t{1} << 39 : int64_t{1} << 22;
  const FlatGraph& a = space.operators[0].graph;
  const FlatGraph& b = space.operators[1].graph;
  const int64_t bits = space.bits_in_a_case();
  return space.is_elementwise && bits <= 32 && have_one_precision(space) &&
         a.nodes.size() + b.nodes.size() < kMaxNodes / 2 &&
         (instruction_cost(a) + instruction_cost(b)) << bits <= kMostInstructions;
}

std::optional<Case> sweep(const Space& space) {
  const int64_t cases = int64_t{1} << space.bits_in_a_case();
  const int64_t columns = std::min<int64_t>(cases, 1 << 12);
  const int64_t rows = std::min<int64_t>(cases / columns, 1 << 12);
  std::vector<uint32_t> column_numbers(columns);
  std::iota(column_numbers.begin(), column_numbers.end(), 0);
  std::vector<uint32_t> row_numbers(rows);
  for (int64_t row = 0; row < rows; ++row) row_numbers[row] = static_cast<uint32_t>(row * columns);

  const Kernel kernel(sweep_graph(space));
  for (int64_t first = 0; first < cases; first += rows * columns) {
    const auto base = static_cast<uint32_t>(first);
    const Tensor least =
        kernel({Tensor::view(row_numbers.data(), {rows, 1}),
                Tensor::view(column_numbers.data(), {columns}), Tensor::view(&base, {})})[0];
    const uint32_t found = *least.data<uint32_t>();
    if (found != UINT32_MAX) return numbered_case(space, first + found);
  }
  return std::nullopt;
}

}  // namespace tiledag::detail::verify
