#include <tiledag/verify/conversions.h>

#include <algorithm>
#include <functional>

#include <tiledag/base/fail.h>
#include <tiledag/dag/interpreter/evaluate.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/ir/written_constant.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/verify/comparison.h>
#include <tiledag/verify/wide.h>
#include <tiledag/verify/wording.h>

namespace tiledag::detail::verify {
namespace {

constexpr size_t kMostSuspects = 24;
constexpr int kMostSelects = 6;

/// Adds a node's mended form to a graph that has all the nodes before it, under their own numbers.
using Mend = std::function<NodeId(Builder&)>;

struct Suspect {
  NodeId node;
  std::string kind;
  std::string message;
  std::string remedy;  ///< what the mended graph is, in the witness's words
  Mend mend;
};

FlatGraph mended(const FlatGraph& graph, const Suspect& suspect) {
  Builder builder(graph.name);
  builder.graph() = graph;
  builder.graph().nodes.clear();
  builder.graph().rules.clear();
  std::vector<NodeId> copies;
  for (Node node : graph.nodes) {
    for (NodeId& arg : node.args) arg = copies[arg];
    const bool is_suspect = static_cast<NodeId>(copies.size()) == suspect.node;
    copies.push_back(is_suspect ? suspect.mend(builder) : builder.add(node));
  }
  for (GraphOutput& output : builder.graph().outputs) output.value = copies[output.value];
  return std::move(builder).finish();
}

/// The operands whose elements a select or a view passes on as they are. A wide cat has none here,
/// since the ways back through it multiply.
std::vector<size_t> passed_operands(const Node& node) {
  if (node.op == Op::select) return {1, 2};
  if (node.op == Op::with_slice) return {0, 1};
  if (is_view(node.op) || node.op == Op::unsqueeze || node.op == Op::broadcast) return {0};
  std::vector<size_t> parts;
  if (node.op == Op::cat && node.args.size() <= kMaxArity) {
    while (parts.size() < node.args.size()) parts.push_back(parts.size());
  }
  return parts;
}

/// A cast, and the way back from it through selects, views and casts that lose nothing.
class CastChain {
 public:
  CastChain(const FlatGraph& graph, const std::vector<bool>& uniform, NodeId last)
      : graph_(graph), uniform_(uniform), id_(last), last_(graph[last]) {}

  std::optional<Suspect> suspect() const {
    const std::optional<NodeId> lossy = first_loss(last_.args[0], 0);
    if (!lossy) return std::nullopt;
    const NodeId source = graph_[*lossy].args[0];
    const std::string_view from = name_of(graph_[source].dtype);
    const std::string_view middle = name_of(graph_[*lossy].dtype);
    const std::string what = expression_text(graph_, source);
    const bool is_chain = widens_again(*lossy);
    if (!is_chain && last_.op == Op::wrap_cast) return std::nullopt;  // a wrap does not round
    return Suspect{
        id_, is_chain ? "cast chain" : "double rounding",
        is_chain ? fmt::format("{} goes from {} to {} by way of {}, which cannot hold every {}",
                               what, from, name_of(last_.dtype), middle, from)
                 : fmt::format("{} is rounded from {} to {}, and again to {}", what, from, middle,
                               name_of(last_.dtype)),
        "one direct cast", [*this](Builder& builder) { return direct(builder, last_.args[0], 0); }};
  }

 private:
  /// Whether the last dtype has room for what this cast lost.
  bool widens_again(NodeId cast) const {
    const DType from = graph_[graph_[cast].args[0]].dtype;
    return holds_all(last_.dtype, from) || holds_all(last_.dtype, graph_[cast].dtype) ||
           (is_integer(from) && is_integer(last_.dtype));
  }

  bool is_cast(NodeId id) const {
    const Node& node = graph_[id];
    // A wrap that only changes the sign's meaning is there for the bits.
    const bool resizes =
        node.op == Op::wrap_cast &&
        (is_lossless(id) || size_of(node.dtype) < size_of(graph_[node.args[0]].dtype));
    return (node.op == Op::cast || resizes) && node.dtype != DType::boolean && !uniform_[id];
  }
  bool is_lossless(NodeId cast) const {
    return holds_all(graph_[cast].dtype, graph_[graph_[cast].args[0]].dtype);
  }
  /// Rounding before a select is how its arms come to share a dtype, and no fault.
  bool is_loss(NodeId id, int selects) const {
    return is_cast(id) && !is_lossless(id) && graph_[id].dtype != last_.dtype &&
           (selects == 0 || widens_again(id));
  }

  std::optional<NodeId> first_loss(NodeId id, int selects) const {
    while (is_cast(id) && is_lossless(id)) id = graph_[id].args[0];
    if (is_loss(id, selects)) return id;
    if (selects == kMostSelects) return std::nullopt;
    for (const size_t i : passed_operands(graph_[id])) {
      if (const std::optional<NodeId> loss = first_loss(graph_[id].args[i], selects + 1))
        return loss;
    }
    return std::nullopt;
  }

  NodeId direct(Builder& builder, NodeId id, int selects) const {
    while (is_cast(id) && is_lossless(id)) id = graph_[id].args[0];
    const Node& node = graph_[id];
    if (const std::vector<size_t> passed = passed_operands(node);
        !passed.empty() && selects < kMostSelects) {
      Node changed = node;
      changed.dtype = last_.dtype;
      for (const size_t i : passed) changed.args[i] = direct(builder, node.args[i], selects + 1);
      return builder.add(changed);
    }
    if (is_loss(id, selects)) {
      // A float is cast to an integer to lose its fraction, but not its range.
      const bool rounds = is_integer(node.dtype) && is_float(graph_[node.args[0]].dtype);
      id = rounds ? builder.apply(Op::round, node.args, node.mode) : node.args[0];
    }
    if (last_.op == Op::wrap_cast && is_integer(builder.dtype(id)))
      return builder.wrap_cast(id, last_.dtype);
    return builder.cast(id, last_.dtype, static_cast<Round::Mode>(last_.mode));
  }

  const FlatGraph& graph_;
  const std::vector<bool>& uniform_;
  NodeId id_;
  Node last_;
};

/// The floats that are computed from integers alone, after a conversion that cannot hold them all.
/// Where those lead to an integer or a truth value, as in `f32(a) == f32(b)`, the floats were only
/// a means. The fault shows if the result depends on which way the conversion rounds, which needs
/// no wider dtype to compare with.
class RoundedIntegers {
 public:
  RoundedIntegers(const FlatGraph& graph, const std::vector<bool>& uniform)
      : graph_(graph), conversions_(graph.nodes.size(), kNone), matters_(graph.nodes.size()) {
    std::vector<bool> has_float_data(graph.nodes.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (uniform[id]) continue;
      has_float_data[id] = node.op == Op::input;
      for (const NodeId arg : node.args) {
        if (!is_float(graph[arg].dtype)) continue;
        has_float_data[id] = has_float_data[id] || has_float_data[arg];
        if (conversions_[id] == kNone) conversions_[id] = conversions_[arg];
      }
      if (has_float_data[id]) conversions_[id] = kNone;
      if (is_rounding(node)) conversions_[id] = id;
    }
    // A result that is such a float itself, as of logaddexp, is meant to be rounded.
    for (const GraphOutput& output : graph.outputs)
      matters_[output.value] = !is_rounded_float(output.value);
    for (NodeId id = graph.size(); id-- > 0;) {
      for (const NodeId arg : graph[id].args) matters_[arg] = matters_[arg] || matters_[id];
    }
  }

  std::optional<Suspect> suspect(NodeId end) const {
    if (conversions_[end] == kNone || is_float(graph_[end].dtype) || !matters_[end])
      return std::nullopt;
    const Node& conversion = graph_[conversions_[end]];
    const std::string_view from = name_of(graph_[conversion.args[0]].dtype);
    return Suspect{
        end, "cast chain",
        fmt::format("{} goes from {} to {}, which cannot hold every {}",
                    expression_text(graph_, conversion.args[0]), from, name_of(conversion.dtype),
                    from),
        fmt::format("the conversions to {} rounded otherwise", name_of(conversion.dtype)),
        [this, end](Builder& builder) { return rounded_otherwise(builder, end); }};
  }

 private:
  static constexpr NodeId kNone = -1;

  bool is_rounding(const Node& node) const {
    return node.op == Op::cast && is_float(node.dtype) && is_integer(graph_[node.args[0]].dtype) &&
           !holds_all(node.dtype, graph_[node.args[0]].dtype);
  }
  bool is_rounded_float(NodeId id) const {
    return conversions_[id] != kNone && is_float(graph_[id].dtype);
  }

  NodeId rounded_otherwise(Builder& builder, NodeId end) const {
    std::vector<NodeId> copies;
    for (NodeId id = 0; id <= end; ++id) {
      Node node = graph_[id];
      if (conversions_[id] == id) node.mode = node.mode == Round::CEIL ? Round::FLOOR : Round::CEIL;
      for (NodeId& arg : node.args) arg = copies[arg];
      copies.push_back(is_rounded_float(id) || id == end ? builder.add(node) : id);
    }
    return copies.back();
  }

  const FlatGraph& graph_;
  std::vector<NodeId> conversions_;  ///< for each node, the first such conversion that it reads
  std::vector<bool> matters_;
};

/// Its dtype has no right value to mend it with, so the next one shows where it matters.
std::optional<Suspect> lost_constant(const FlatGraph& graph, NodeId id) {
  const Node& node = graph[id];
  const Node& written = graph[node.args[0]];
  if (written.op != Op::constant || !loses_constant(node, written)) return std::nullopt;
  const uint64_t held = evaluate(node, written.dtype, {&written.immediate, 1});
  const bool is_at_end = is_float(node.dtype) && (held & ~format_of(node.dtype).sign_bit()) >=
                                                     format_of(node.dtype).largest();
  const uint64_t next = is_at_end ? held - 1 : held ^ 1;
  return Suspect{
      id, "constant",
      fmt::format("{} cannot hold {}, which becomes {}", name_of(node.dtype),
                  format_element(written.immediate, written.dtype),
                  format_element(held, node.dtype)),
      format_element(next, node.dtype) + " in its place",
      [=, dtype = node.dtype](Builder& builder) { return builder.constant_bits(dtype, next); }};
}

}  // namespace

void check_conversions(const Space& space, const Effort& effort, CheckReport& report) {
  const Closed& closed = space.operators[0];
  const FlatGraph& graph = closed.graph;
  const std::vector<bool> uniform = uniform_nodes(space, graph);
  const RoundedIntegers rounded_integers(graph, uniform);
  size_t suspects = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    std::optional<Suspect> suspect;
    if ((node.op == Op::cast || node.op == Op::wrap_cast) && node.dtype != DType::boolean) {
      suspect = lost_constant(graph, id);
      if (!suspect) suspect = CastChain(graph, uniform, id).suspect();
    }
    if (!suspect) suspect = rounded_integers.suspect(id);
    if (!suspect || ++suspects > kMostSuspects) continue;
    if (std::ranges::count(report.findings, suspect->message, &Finding::message) != 0) continue;

    const Comparison comparison(space, closed, {mended(graph, *suspect), closed.call},
                                Zeros::alike);
    const std::optional<Difference> found = comparison.search(effort).difference;
    if (!found) continue;
    report.findings.push_back(
        {suspect->kind, suspect->message,
         space.witness(found->values, fmt::format("{} is {}, and {} with {}", found->place,
                                                  found->first, found->second, suspect->remedy))});
  }
  if (suspects > kMostSuspects) {
    const std::string rest = fmt::format("the last {} of {} doubtful casts and constants",
                                         suspects - kMostSuspects, suspects);
    if (std::ranges::count(report.not_examined, rest) == 0) report.not_examined.push_back(rest);
  }
}

}  // namespace tiledag::detail::verify
