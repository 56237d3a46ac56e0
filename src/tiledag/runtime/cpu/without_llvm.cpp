// The CPU back end of a build with no LLVM: it interprets each region.

#include <tiledag/base/fail.h>
#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/cpu/cpu_backend.h>
#include <tiledag/runtime/cpu/interpreted_node.h>

namespace tiledag::detail {
namespace {

[[noreturn]] void fail_without_llvm() {
  fail("this build has no LLVM, so it generates no CPU code; build with -DTILEDAG_LLVM=ON");
}

class InterpretedLauncher : public Launcher {
 public:
  explicit InterpretedLauncher(Region region) : region_(std::move(region)) {
    region_.graph.common_shape = true;
    for (Node& node : region_.graph.nodes) {
      if (is_reduction(node.op)) node.mode = static_cast<uint8_t>(Reduced::call);
    }
  }

  void launch(void* const* operands, const uint64_t* scalars, void* /*stream*/) const override {
    FlatGraph graph = region_.graph;
    std::vector<Elements> inputs;
    for (size_t i = 0; i < region_.input_count(); ++i) inputs.push_back(read(i, operands[i]));
    CallShapes call = {.inputs = {}, .keepdim = true};
    for (size_t axis = 0; axis < region_.rank(); ++axis) {
      if (region_.is_reduced(axis)) call.axes.push_back(static_cast<int64_t>(axis));
    }
    // One more input gives the shape of the loops, which no other may have.
    graph.inputs.push_back({"loops", DType::boolean});
    inputs.push_back({DType::boolean, region_.extents, {}});
    for (GraphOutput& output : graph.outputs) output.value = filled(graph, output.value);

    const std::vector<Elements> results =
        interpret(graph, inputs, {scalars, region_.scalars.size()}, call);
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t operand = region_.input_count() + i;
      write_elements(results[i], operands[operand], region_.operands[operand].strides);
    }
  }

 private:
  static NodeId filled(FlatGraph& graph, NodeId value) {
    graph.nodes.push_back({Op::domain, DType::boolean});
    graph.nodes.push_back({Op::broadcast, graph[value].dtype, {value, graph.size() - 1}});
    return graph.size() - 1;
  }

  Elements read(size_t number, const void* address) const {
    const Operand& operand = region_.operands[number];
    if (operand.packed)
      return read_elements(address, DType::u8, {region_.operand_bytes(number)}, {1});
    return read_operand(operand, region_.extents, address);
  }

  Region region_;
};

class InterpretedRegion : public PlannedStep {
 public:
  explicit InterpretedRegion(Region region) : region_(std::move(region)) {}

  Plan::Step describe() const override { return {"interpreted", "this build has no LLVM", {}}; }
  std::string inspect(Stage /*stage*/) const override { fail_without_llvm(); }
  std::unique_ptr<Launcher> compile() const override {
    return std::make_unique<InterpretedLauncher>(region_);
  }

 private:
  Region region_;
};

class InterpreterBackend : public Backend {
 public:
  std::string name() const override { return "cpu (interpreter)"; }
  int64_t reduction_pieces(const Region& /*region*/) const override { return 1; }
  std::unique_ptr<PlannedStep> plan(Region region) const override {
    return std::make_unique<InterpretedRegion>(std::move(region));
  }
  std::unique_ptr<PlannedStep> plan(NodeStep step) const override {
    return interpreted_node(std::move(step), "this build has no LLVM");
  }
};

}  // namespace

const Backend& cpu_backend() {
  static const Backend* const backend = new InterpreterBackend;
  return *backend;
}

const Backend& cpu_backend(std::string_view /*processor*/) { fail_without_llvm(); }

CpuTarget cpu_target(std::string_view /*processor*/) { fail_without_llvm(); }

std::unique_ptr<Backend> make_cpu_backend(CpuTarget /*target*/) { fail_without_llvm(); }

std::string standalone_object(const std::vector<StandaloneKernel>& /*kernels*/,
                              const CpuTarget& /*target*/) {
  fail_without_llvm();
}

}  // namespace tiledag::detail
