#pragma once

// A lowered graph as device functions of single elements.

#include <set>
#include <string>
#include <vector>

#include <tiledag/codegen/cuda/code_writer.h>
#include <tiledag/codegen/cuda/source_names.h>
#include <tiledag/dag/ir/flat_graph.h>

namespace tiledag::detail::gpu {

struct FormulaResult {
  NodeId value = 0;
  std::string name;
};

/// It takes its parameters by value, and then its results by reference, in their stored types.
struct Formula {
  std::string name;
  std::vector<NodeId> parameters;
  std::vector<FormulaResult> results;
  /// Then it returns whether one of them is needed, and a last argument of false leaves them out.
  bool has_rare_branches = false;
  /// Random numbers that are drawn for several lanes at once are parameters. Each has a formula
  /// here, which gives its seed and a lane's place in the stream, and names it as `drawn`.
  std::vector<Formula> streams = {};
  NodeId drawn = -1;
};

/// Cuts a graph into the functions that run for each element, and those that run once for many.
class Formulas {
 public:
  /// `hoisted` marks the nodes that are computed once.
  Formulas(const FlatGraph& graph, const SourceNames& names, std::vector<bool> hoisted,
           CodeWriter& code);

  /// A function of leaves, reductions, hoisted values and the `given` ones.
  Formula define(std::string name, std::vector<FormulaResult> results,
                 const std::set<NodeId>& given = {});
  /// Asks for a value outside any function.
  void need(NodeId value) { needed_[value] = true; }
  /// For each phase, the function of the hoisted values that were asked for. It may have no
  /// results, and is then not defined. Call this last.
  std::vector<Formula> define_hoisted();

  /// Whether a function of `define_hoisted` computes it.
  bool is_hoisted(NodeId id) const;
  std::string name(NodeId id) const;

 private:
  Formula define_part(std::string name, std::vector<FormulaResult> results, int hoisted_phase,
                      const std::set<NodeId>& given);

  const FlatGraph& graph_;
  const SourceNames& names_;
  std::vector<bool> hoisted_;
  std::vector<int> phases_;
  std::vector<bool> needed_;
  CodeWriter& code_;
};

/// The nodes that do not depend on the marked inputs, but for those that only a rare branch needs.
std::vector<bool> invariant_nodes(const FlatGraph& graph, const std::vector<bool>& varying_inputs);

/// The functor that combines two partial results of a reduction.
std::string combiner_name(const Node& reduction);
void define_combiner(const Node& reduction, int architecture, CodeWriter& code);

}  // namespace tiledag::detail::gpu
