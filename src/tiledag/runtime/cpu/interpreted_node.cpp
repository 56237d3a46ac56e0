#include <tiledag/runtime/cpu/interpreted_node.h>

#include <tiledag/base/fail.h>
#include <tiledag/base/float_environment.h>
#include <tiledag/dag/ir/node_use.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail {
namespace {

class ReferenceLauncher : public Launcher {
 public:
  explicit ReferenceLauncher(NodeStep step) : step_(std::move(step)) {}

  void launch(void* const* operands, const uint64_t* scalars, void* /*stream*/) const override {
    const DefaultFloatEnvironment environment;
    std::vector<Elements> values;
    for (size_t i = 0; i < step_.loads.size(); ++i) {
      const Slot& load = step_.loads[i];
      values.push_back(step_.definition->signature.operand(i).kind == NodeOperandKind::shape
                           ? Elements{step_.site.dtypes[i], load.shape, {}}
                           : run(load, {}, operands, scalars)[0]);
    }
    std::vector<std::vector<Elements>> of_slots(step_.stores.size());
    auto row = step_.definition->signature.results.begin();
    for (Elements& result : reference_results(*step_.definition, step_.site, values))
      of_slots[row++->slot].push_back(std::move(result));
    for (size_t slot = 0; slot < of_slots.size(); ++slot) {
      const Slot& store = step_.store(slot);
      const std::vector<Elements> outputs =
          run(store, std::move(of_slots[slot]), operands, scalars);
      for (size_t i = store.input_count; i < store.operands.size(); ++i) {
        write_elements(outputs[i - store.input_count], operands[store.first_operand + i],
                       store.operands[i].strides);
      }
    }
  }

 private:
  std::vector<Elements> run(const Slot& slot, std::vector<Elements> results, void* const* operands,
                            const uint64_t* scalars) const {
    std::vector<Elements> inputs;
    inputs.reserve(slot.input_count);
    for (size_t i = 0; i < slot.input_count; ++i)
      inputs.push_back(
          read_operand(slot.operands[i], slot.shape, operands[slot.first_operand + i]));
    std::ranges::move(results, std::back_inserter(inputs));
    // One more input gives the slot's shape, which no other may have.
    FlatGraph graph = slot.graph;
    graph.common_shape = true;
    graph.inputs.push_back({"places", DType::boolean});
    inputs.push_back({DType::boolean, slot.shape, {}});
    graph.nodes.push_back({Op::domain, DType::boolean});
    const NodeId places = graph.size() - 1;
    for (GraphOutput& output : graph.outputs) {
      graph.nodes.push_back({Op::broadcast, graph[output.value].dtype, {output.value, places}});
      output.value = graph.size() - 1;
    }
    return interpret(graph, inputs, {scalars, step_.scalars.size()});
  }

  NodeStep step_;
};

class InterpretedNode : public PlannedStep {
 public:
  InterpretedNode(NodeStep step, std::string reason)
      : step_(std::move(step)), reason_(std::move(reason)) {}

  Plan::Step describe() const override { return {"interpreted", reason_, {}}; }
  std::string inspect(Stage /*stage*/) const override {
    fail("{}: there is no CPU code to show, since {}", step_.site.who, reason_);
  }
  std::unique_ptr<Launcher> compile() const override {
    return std::make_unique<ReferenceLauncher>(step_);
  }

 private:
  NodeStep step_;
  std::string reason_;
};

}  // namespace

Elements read_operand(const Operand& operand, const Dims& extents, const void* address) {
  if (operand.storage != Storage::index)
    return read_elements(address, operand.dtype, extents, operand.strides);
  Elements indices = {operand.dtype, extents, {}};
  for_each_offset(extents, operand.strides, [&](int64_t offset) {
    indices.bits.push_back(reinterpret_cast<uintptr_t>(address) + offset);
  });
  return indices;
}

std::unique_ptr<PlannedStep> interpreted_node(NodeStep step, std::string reason) {
  return std::make_unique<InterpretedNode>(std::move(step), std::move(reason));
}

}  // namespace tiledag::detail
