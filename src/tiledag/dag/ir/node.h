#pragma once

// Hand-written nodes, as the graph sees them. docs/nodes.md shows how to add one.
//
// In a graph, each result of a node is an Op::node. Its mode is the result's number, and its
// detail holds a NodeUse. The results of one use have the same args and equal details.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tiledag/dag/formulas/value.h>
#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/dag/ir/builder.h>

namespace tiledag::detail {

/// One for each attribute that a node declares. An empty optional is given by name with the call.
using NodeAttributes = std::vector<std::optional<Dims>>;

/// A node in one call, where all is known but the elements.
struct NodeSite {
  std::string who;  ///< what messages begin with
  std::vector<Dims> attributes;
  std::vector<DType> dtypes;  ///< of the operands
  std::vector<Dims> shapes;
  /// What a message should show for each operand: that of a widened f16 is f16.
  std::vector<DType> shown_dtypes;
  /// Each operand's value, where it is a constant or is given by name with the call.
  std::vector<std::optional<Scalar>> numbers;
  bool on_gpu = false;  ///< known from fuses_load on

  /// Such as "f16[4,3]".
  std::string describe(size_t operand) const;
};

enum class NodeOperandKind : uint8_t {
  tensor,
  number,  ///< of rank 0
  shape,   ///< its elements are never read
};

/// How a node's work may be cut into calls on blocks of its tensors.
struct NodeCuts {
  struct Axis {
    int of_results = 0;
    /// For each operand, the axis that is cut with it, or -1. The list may be short.
    std::vector<int> of_operands;
  };
  /// All other axes must stay whole.
  std::vector<Axis> axes = {};
  /// A u64 operand to which a block must add the row-major index of its first result.
  std::optional<size_t> stream_offset = {};
};

struct NodePlanners;

/// Definitions live as long as the process. Each function throws Error for what it cannot take.
class NodeDefinition {
 public:
  struct OperandRow {
    std::string_view name;
    NodeOperandKind kind = NodeOperandKind::tensor;
  };
  /// An attribute is a list of integers. A run-time value is an operand instead.
  struct AttributeRow {
    std::string_view name;
    /// For a call that does not give it. With none, the call must.
    std::optional<Dims> fallback = {};
    bool is_one_number = false;
  };
  struct Signature {
    std::string_view name;
    /// Its kernels, of which the graph knows nothing; see runtime/node_plan.h.
    const NodePlanners* planners = nullptr;
    std::vector<OperandRow> operands;
    std::vector<std::string_view> results;
    std::vector<AttributeRow> attributes = {};
    size_t optional_operands = 0;  ///< so many of the last may be left out
    /// Whether the results have operand 0's rank, and new ones are laid out like the operands.
    bool keeps_memory_order = false;
  };

  explicit NodeDefinition(Signature signature) : signature(std::move(signature)) {}
  virtual ~NodeDefinition() = default;

  /// The attributes may come from a file, so nothing about their lengths or values is known.
  virtual std::vector<DType> result_dtypes(std::string_view who, const NodeAttributes& attributes,
                                           std::span<const DType> operands) const = 0;
  /// For a node that only waits for the call's attributes: the reduction that it then is.
  virtual std::optional<Node> as_reduction(const NodeSite& /*site*/, const Node& /*node*/) const {
    return std::nullopt;
  }
  /// The shape of every result. What this accepts, all later stages may rely on.
  virtual Dims result_shape(const NodeSite& site) const = 0;

  /// The plainest definition, for the interpreter and for builds with no LLVM. The results come
  /// with their dtypes and shape, and filled with zeros. An operand of kind `shape` has no bits.
  virtual void reference(const NodeSite& site, std::span<const Elements> operands,
                         std::span<Elements> results) const = 0;

  /// What one result adds to the gradient of each operand, in that operand's shape. The list may
  /// be short. To use a result, apply the node again: that adds nothing to the graph.
  virtual std::vector<std::optional<Value>> gradient(const NodeAttributes& attributes,
                                                     std::span<const Value> operands, size_t result,
                                                     const Value& result_gradient) const;

  /// Whether work of `cost` instructions for each element should be done in the node's loads,
  /// which may repeat. If not, it is done once, into a temporary.
  virtual bool fuses_load(const NodeSite& /*site*/, size_t /*operand*/, int64_t /*cost*/) const {
    return true;
  }

  /// For Dask arrays.
  virtual NodeCuts cuts(const NodeSite& /*site*/) const { return {}; }

  /// About how many operations the node itself does, with a multiply-add as one. For reports.
  virtual double operation_count(const NodeSite& site) const;

  const Signature signature;
};

/// The nodes that a graph file may name. nodes/table.cpp lists them.
std::span<const NodeDefinition* const> node_definitions();

struct NodeUse {
  const NodeDefinition* definition = nullptr;
  NodeAttributes attributes;
};

/// It lives as long as any copy of the node.
const NodeUse& node_use(const Node& node);

/// Adds a node to its operands' graph, and gives its results. Each operand is taken as it is held,
/// so a narrow float may be f32 already: cast it to the dtype that the node computes in.
std::vector<Value> apply_node(const NodeDefinition& definition, NodeAttributes attributes,
                              std::span<const Value> operands);

/// A number that is given by name with the call, else `fallback`, whose dtype it has. A new value
/// compiles nothing. `context` is any value of the graph.
Value number_from_call(const Value& context, std::string_view name, const Value& fallback);

}  // namespace tiledag::detail
