#include "machines.h"

#include <fmt/core.h>

#include <cstdlib>

#include <tiledag/runtime/cuda/nvrtc.h>

#include "support/devices.h"

namespace tiledag::test {

namespace {

std::vector<detail::Elements> operands_of(const detail::FlatGraph& graph, const Columns& inputs) {
  std::vector<detail::Elements> operands;
  operands.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.push_back(
        {graph.inputs[i].dtype, {static_cast<int64_t>(inputs[i].size())}, inputs[i]});
  }
  return operands;
}

Columns compiled(const detail::FlatGraph& graph, const Columns& inputs, Device device) {
  std::vector<Tensor> tensors;
  for (const detail::Elements& operand : operands_of(graph, inputs))
    tensors.push_back(upload(operand, device));
  const Kernel kernel{Graph(graph)};
  Columns outputs;
  for (const Tensor& output : kernel(tensors)) outputs.push_back(download(output).bits);
  return outputs;
}

}  // namespace

Columns interpreted(const detail::FlatGraph& graph, const Columns& inputs) {
  Columns outputs;
  for (detail::Elements& output : interpret(graph, operands_of(graph, inputs))) {
    outputs.push_back(std::move(output.bits));
  }
  return outputs;
}

void OnEachMachine::SetUp() {
  if (GetParam() != Machine::cuda) return;
  if (const std::string missing = error_of([] { detail::Nvrtc::get(); }); !missing.empty()) {
    GTEST_SKIP() << missing;
  }
}

Columns OnEachMachine::run(const detail::FlatGraph& graph, const Columns& inputs) {
  switch (GetParam()) {
    case Machine::portable: return interpreted(lower(graph, {}), inputs);
    case Machine::native: return interpreted(lower(graph, kAllNative), inputs);
    case Machine::cpu: return compiled(graph, inputs, Device::cpu());
    default: return compiled(graph, inputs, Device::cuda(0));
  }
}

Bits OnEachMachine::run(detail::Op op, DType dtype, const Columns& inputs) {
  detail::Builder builder(std::string(detail::primitive(op).name));
  detail::Args operands;
  while (operands.size() < inputs.size()) operands.push_back(builder.input(dtype));
  builder.output(builder.apply(op, operands));
  return run(std::move(builder).finish(), inputs)[0];
}

bool OnEachMachine::is_quick() {
  const bool is_emulated = std::getenv("QEMU_LD_PREFIX") != nullptr;
  return GetParam() == Machine::cpu && !is_emulated;
}

Columns edge_pairs_then_random(DType dtype, size_t random_count) {
  Columns pairs(2);
  const Bits edges = edge_elements(dtype);
  for (const uint64_t edge : edges) {
    pairs[0].insert(pairs[0].end(), edges.size(), edge);
    pairs[1].insert(pairs[1].end(), edges.begin(), edges.end());
  }
  for (const uint32_t i : {0, 1}) {
    const Bits more = random_elements(dtype, random_count, i);
    pairs[i].insert(pairs[i].end(), more.begin(), more.end());
  }
  return pairs;
}

void expect_same_outputs(const detail::FlatGraph& graph, const Columns& inputs,
                         const Columns& actual, const Columns& expected) {
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    const DType dtype = graph[graph.outputs[k].value].dtype;
    ASSERT_EQ(actual[k].size(), expected[k].size());
    for (size_t i = 0; i < expected[k].size(); ++i) {
      if (same_element(actual[k][i], expected[k][i], dtype)) continue;
      std::string operands;
      for (const Bits& input : inputs) operands += fmt::format(" {:#x}", input[i]);
      ADD_FAILURE() << fmt::format("{} of {}{} is {:#x}, not {:#x}", graph.outputs[k].name,
                                   name_of(graph.inputs[0].dtype), operands, actual[k][i],
                                   expected[k][i]);
      break;
    }
  }
}

std::string machine_name(const testing::TestParamInfo<Machine>& info) {
  constexpr const char* kNames[] = {"portable", "native", "cpu", "cuda"};
  return kNames[static_cast<int>(info.param)];
}

}  // namespace tiledag::test
