#include <tiledag/codegen/cuda/formulas.h>

#include <algorithm>

#include <tiledag/codegen/cuda/expression.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/ir/origins.h>
#include <tiledag/tiling/graph_analysis.h>

namespace tiledag::detail::gpu {
namespace {

bool is_given(const Node& node) {
  return node.op == Op::input || node.op == Op::var || node.op == Op::random_bits ||
         is_reduction(node.op);
}

/// Writes the statements of a graph whose leaves have names.
class BodyWriter {
 public:
  BodyWriter(const FlatGraph& graph, std::vector<std::string> texts, CodeWriter& code)
      : graph_(graph), texts_(std::move(texts)), scopes_(graph.size() + 1), code_(code) {
    const std::vector<NodeId> owners = rare_owners(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].args.size() > 0) scopes_[owners[id] + 1].push_back(id);
      if (graph[id].op == Op::constant) texts_[id] = literal(graph[id].immediate, graph[id].dtype);
    }
    write_scope(-1);
  }

  const std::string& text(NodeId id) const { return texts_[id]; }

 private:
  void write_scope(NodeId owner) {
    for (const NodeId id : scopes_[owner + 1]) {
      const Node& node = graph_[id];
      const AtOrigin here(node.origin);
      std::vector<std::string> args;
      for (const NodeId arg : node.args) args.push_back(texts_[arg]);
      if (scopes_[id + 1].empty()) {
        const DType from = graph_[node.args[node.args.size() - 1]].dtype;
        code_.line("const {} {} = {};", value_type(node.dtype), texts_[id],
                   expression(node, from, args));
        continue;
      }
      code_.line("{} {} = {};", value_type(node.dtype), texts_[id], args[2]);
      if (owner < 0) code_.line("is_rare |= {};", args[0]);
      code_.open("if ({}__builtin_expect({}, false))", owner < 0 ? "is_whole && " : "", args[0]);
      write_scope(id);
      code_.line("{} = {};", texts_[id], args[1]);
      code_.close();
    }
  }

  const FlatGraph& graph_;
  std::vector<std::string> texts_;
  /// The nodes of each rare select's branch, after those of no branch.
  std::vector<std::vector<NodeId>> scopes_;
  CodeWriter& code_;
};

}  // namespace

Formulas::Formulas(const FlatGraph& graph, const SourceNames& names, std::vector<bool> hoisted,
                   CodeWriter& code)
    : graph_(graph),
      names_(names),
      hoisted_(std::move(hoisted)),
      phases_(reduction_phases(graph)),
      needed_(graph.size()),
      code_(code) {}

bool Formulas::is_hoisted(NodeId id) const {
  return hoisted_[id] && !is_given(graph_[id]) && graph_[id].op != Op::constant;
}

std::string Formulas::name(NodeId id) const {
  const Node& node = graph_[id];
  if (node.op == Op::input) return names_.operands[node.immediate];
  if (node.op == Op::var) return names_.vars[node.immediate];
  return computed_name(graph_, id);
}

Formula Formulas::define(std::string name, std::vector<FormulaResult> results,
                         const std::set<NodeId>& given) {
  Formula formula = define_part(std::move(name), std::move(results), -1, given);
  for (const NodeId id : formula.parameters) {
    if (graph_[id].op != Op::random_bits || given.contains(id)) continue;
    const std::string bits = computed_name(graph_, id);
    formula.streams.push_back(define_part(
        fmt::format("{}_stream_of_{}", formula.name, bits),
        {{graph_[id].args[0], bits + "_seed"}, {graph_[id].args[1], bits + "_first"}}, -1, {}));
    formula.streams.back().drawn = id;
  }
  return formula;
}

std::vector<Formula> Formulas::define_hoisted() {
  const int last_phase = *std::ranges::max_element(phases_);
  std::vector<Formula> formulas(last_phase + 1);
  // A later phase may ask for more of an earlier one.
  for (int phase = last_phase; phase >= 0; --phase) {
    std::vector<FormulaResult> results;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (needed_[id] && is_hoisted(id) && phases_[id] == phase) {
        results.push_back({id, name(id) + "_out"});
      }
    }
    if (results.empty()) continue;
    formulas[phase] =
        define_part(phase == 0 ? "invariants" : fmt::format("after_pass{}", phase - 1),
                    std::move(results), phase, {});
  }
  return formulas;
}

Formula Formulas::define_part(std::string function, std::vector<FormulaResult> results,
                              int hoisted_phase, const std::set<NodeId>& given) {
  // The part keeps the graph's numbering. What it does not compute becomes a leaf.
  FlatGraph part;
  part.nodes.resize(graph_.size());
  std::vector<std::string> texts(graph_.size());
  std::vector<bool> used(graph_.size());
  for (const FormulaResult& result : results) {
    used[result.value] = true;
    part.outputs.push_back({result.name, result.value});
  }
  std::vector<NodeId> parameters;
  for (NodeId id = graph_.size() - 1; id >= 0; --id) {
    if (!used[id]) continue;
    texts[id] = name(id);
    if (is_given(graph_[id]) || given.contains(id) ||
        (is_hoisted(id) && phases_[id] != hoisted_phase)) {
      part.nodes[id] = {.op = Op::input, .dtype = graph_[id].dtype};
      parameters.push_back(id);
      need(id);
      continue;
    }
    part.nodes[id] = graph_[id];
    for (const NodeId arg : graph_[id].args) used[arg] = true;
  }
  std::ranges::reverse(parameters);

  std::vector<std::string> declarations;
  declarations.reserve(parameters.size() + results.size());
  for (const NodeId id : parameters) {
    declarations.push_back(fmt::format("{} {}", value_type(graph_[id].dtype), texts[id]));
  }
  for (const FormulaResult& result : results) {
    declarations.push_back(
        fmt::format("{}& {}", stored_type(graph_[result.value].dtype), result.name));
  }
  code_.blank();
  const bool has_rare_branches =
      std::ranges::any_of(rare_owners(part), [](NodeId owner) { return owner >= 0; });
  // No template: there NVRTC follows each use of each constant back, which takes exponential time.
  if (has_rare_branches) declarations.emplace_back("bool is_whole = true");
  code_.open("__device__ __forceinline__ {} {}({})", has_rare_branches ? "bool" : "void", function,
             joined(declarations));
  if (has_rare_branches) code_.line("bool is_rare = false;");
  const BodyWriter body(part, std::move(texts), code_);
  for (const FormulaResult& result : results) {
    code_.line("{} = {};", result.name, body.text(result.value));
  }
  if (has_rare_branches) code_.line("return is_rare;");
  code_.close();
  return {std::move(function), std::move(parameters), std::move(results), has_rare_branches};
}

std::vector<bool> invariant_nodes(const FlatGraph& graph, const std::vector<bool>& varying_inputs) {
  const std::vector<bool> varying = varying_nodes(graph, varying_inputs);
  const std::vector<NodeId> owners = rare_owners(graph);
  std::vector<bool> invariant(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    invariant[id] = !varying[id] && (owners[id] < 0 || invariant[owners[id]]);
  }
  return invariant;
}

std::string combiner_name(const Node& reduction) {
  std::string name =
      fmt::format("{}_{}", primitive(combiner_of(reduction.op)).name, name_of(reduction.dtype));
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  return name;
}

void define_combiner(const Node& reduction, int architecture, CodeWriter& code) {
  Builder builder("combine");
  const NodeId a = builder.input(reduction.dtype, "a");
  const NodeId b = builder.input(reduction.dtype, "b");
  builder.output(builder.apply(combiner_of(reduction.op), {a, b}));
  const FlatGraph graph = lower(std::move(builder).finish(), native_ops(architecture));

  std::vector<std::string> texts;
  texts.reserve(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    texts.push_back(graph[id].op == Op::input ? graph.inputs[graph[id].immediate].name
                                              : computed_name(graph, id));
  }
  code.blank();
  code.open("struct {}", combiner_name(reduction));
  code.open("__device__ __forceinline__ {0} operator()({0} a, {0} b) const",
            value_type(reduction.dtype));
  code.line("return {};", BodyWriter(graph, std::move(texts), code).text(graph.outputs[0].value));
  code.close();
  code.close(";");
}

}  // namespace tiledag::detail::gpu
