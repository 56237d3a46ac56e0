#include <tiledag/codegen/cuda/element_formula.h>

#include <tiledag/codegen/cuda/expression.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail::gpu {
namespace {

// Less than this is left in the formula, where it reads better and the compiler merges the copies.
constexpr int64_t kLeastHoistedCost = 8;

}  // namespace

ElementFormula::ElementFormula(KernelWriter& kernel) : kernel_(kernel) {
  const FlatGraph& graph = kernel.graph;
  std::vector<bool> varying_inputs(kernel.input_count());
  for (size_t input = 0; input < kernel.input_count(); ++input) {
    varying_inputs[input] = !is_once(input);
  }
  std::vector<bool> hoisted = invariant_nodes(graph, varying_inputs);
  int64_t cost = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (hoisted[id] && graph[id].args.size() > 0) cost += instruction_cost(graph[id]);
  }
  if (cost < kLeastHoistedCost) hoisted.assign(hoisted.size(), false);

  std::vector<FormulaResult> results;
  results.reserve(graph.outputs.size());
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    results.push_back({graph.outputs[output].value, kernel.name(kernel.input_count() + output)});
  }
  Formulas formulas(graph, kernel.names, std::move(hoisted), kernel.code);
  formula_ = formulas.define("formula", std::move(results));
  invariants_ = formulas.define_hoisted()[0];
}

bool ElementFormula::is_once(size_t index) const {
  const GpuAccess access = kernel_.operand(index).access;
  return index < kernel_.input_count() &&
         (access == GpuAccess::uniform ||
          (access == GpuAccess::constant && kernel_.schedule.same_row));
}

void ElementFormula::compute_invariants(std::string_view place) {
  for (size_t input = 0; input < kernel_.input_count(); ++input) {
    if (!is_once(input)) continue;
    const AtOrigin here = at_operand(kernel_.graph, input);
    kernel_.code.line("const {} {}_once = {};", kernel_.type(input), kernel_.name(input),
                      kernel_.element(input, kernel_.offset(input, place)));
  }
  if (invariants_.results.empty()) return;
  std::vector<std::string> results;
  for (const FormulaResult& result : invariants_.results) {
    results.push_back(computed_name(kernel_.graph, result.value));
    kernel_.code.line("{} {};", stored_type(kernel_.graph[result.value].dtype), results.back());
  }
  const auto input = [&](NodeId id) { return kernel_.name(kernel_.graph[id].immediate) + "_once"; };
  kernel_.call(invariants_, input, results);
}

void ElementFormula::declare_lanes() {
  for (size_t index = 0; index < kernel_.operand_count(); ++index) {
    if (is_once(index)) continue;
    kernel_.code.line("{} {}_lanes[kUnroll][kWidth];", kernel_.type(index), kernel_.name(index));
  }
}

void ElementFormula::apply_to_vector() {
  apply([&](size_t index) { return kernel_.name(index) + "_lanes[k][lane]"; }, true);
}

void ElementFormula::apply(const std::function<std::string(size_t)>& element, bool for_each_lane) {
  std::vector<std::string> results;
  for (size_t output = kernel_.input_count(); output < kernel_.operand_count(); ++output) {
    results.push_back(element(output));
  }
  const auto variable = [&](NodeId id) {
    const Node& node = kernel_.graph[id];
    if (node.op == Op::random_bits)
      return computed_name(kernel_.graph, id) + (for_each_lane ? "_bits[lane]" : "_bits[0]");
    if (node.op != Op::input) return computed_name(kernel_.graph, id);
    return is_once(node.immediate) ? kernel_.name(node.immediate) + "_once"
                                   : element(node.immediate);
  };
  for (const Formula& stream : formula_.streams)
    kernel_.draw(stream, variable, for_each_lane ? "kWidth" : "1", for_each_lane ? "lane = 0" : "");
  if (for_each_lane) return kernel_.call_for_lanes(formula_, variable, results);
  kernel_.call(formula_, variable, results);
}

}  // namespace tiledag::detail::gpu
