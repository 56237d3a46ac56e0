#include <fmt/core.h>

#include <algorithm>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/call/kernel_state.h>
#include <tiledag/runtime/pipeline.h>

#include "support/cases/machines.h"
#include "support/cases/random_case.h"
#include "support/cases/random_graph.h"

namespace tiledag::test {
namespace {

using detail::Elements;

/// Elements with a stride of 0 overwrite each other.
Elements as_stored(Elements elements, const Dims& strides) {
  if (std::ranges::count(strides, 0) == 0) return elements;
  Dims dense = detail::row_major_strides(elements.shape);
  for (size_t axis = 0; axis < dense.size(); ++axis) dense[axis] *= strides[axis] != 0 ? 1 : 0;
  std::vector<uint64_t> memory(elements.bits.size());
  detail::write_elements(elements, memory.data(), dense);
  return detail::read_elements(memory.data(), elements.dtype, elements.shape, dense);
}

class CaseRunner {
 public:
  CaseRunner(const Case& call, Device device) : call_(call), device_(device) {
    const detail::FlatGraph& graph = call.graph.flat();
    std::mt19937_64 engine(call.data_seed);
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const DType dtype = stored_dtype(graph.inputs[i]);
      Elements drawn = {dtype, call.shapes[i],
                        std::vector<uint64_t>(detail::element_count(call.shapes[i]))};
      for (uint64_t& bits : drawn.bits) {
        bits = call.has_small_integers
                   ? detail::convert(static_cast<int64_t>(engine() % 17) - 8, dtype)
                   : random_element(dtype, engine);
      }
      inputs_.push_back(as_stored(std::move(drawn), call.inputs[i].strides));
    }
    std::vector<uint64_t> var_bits;
    for (const detail::GraphVar& var : graph.vars) {
      var_bits.push_back(call.vars.empty()
                             ? random_element(var.dtype, engine)
                             : detail::convert(call.vars[var_bits.size()], var.dtype));
      vars_.push_back(detail::to_scalar(var_bits.back(), var.dtype));
    }
    expected_ =
        detail::interpret(graph, inputs_, var_bits, {{}, call.options.axes, call.options.keepdim});
  }

  std::string run(const Kernel& kernel,
                  const std::function<void(const detail::CallSpec&)>& see_call = {}) const {
    std::vector<GuardedTensor> inputs;
    std::vector<GuardedTensor> outputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      inputs.emplace_back(inputs_[i].dtype, inputs_[i].shape, call_.inputs[i], device_)
          .write(inputs_[i]);
    }
    for (size_t i = 0; i < expected_.size(); ++i) {
      const Dims& shape = expected_[i].shape;
      const Arrangement arrangement = i < call_.outputs.size()
                                          ? call_.outputs[i]
                                          : Arrangement{detail::row_major_strides(shape)};
      outputs.push_back(i == 0 && call_.in_place >= 0
                            ? inputs[call_.in_place]
                            : GuardedTensor(expected_[i].dtype, shape, arrangement, device_));
    }
    if (see_call) see_call(spec_of(tensors_of(outputs), tensors_of(inputs)));
    kernel.into(tensors_of(outputs), tensors_of(inputs), vars_, call_.options);

    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string difference = first_difference(outputs[i].read(), expected_[i], ulps_of(i));
      if (!difference.empty()) return fmt::format("output {}: {}", i, difference);
      if (!outputs[i].gaps_are_intact())
        return fmt::format("memory beside output {} was written", i);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_output = static_cast<int>(i) == call_.in_place;
      if (!is_output && inputs[i].read().bits != inputs_[i].bits)
        return fmt::format("input {} was written", i);
    }
    return "";
  }

 private:
  /// The interpreter sums in long double. A kernel adds at most 16 terms in a row, or a tree of as
  /// many levels, in the sum's own precision, and a narrower float is summed in f32.
  uint64_t ulps_of(size_t output) const {
    if (!call_.ends_in_rounded_sum || output + 1 != expected_.size()) return 0;
    return size_of(expected_[output].dtype) < 4 ? 1 : 16;
  }

  static std::vector<Tensor> tensors_of(const std::vector<GuardedTensor>& guarded) {
    std::vector<Tensor> tensors;
    tensors.reserve(guarded.size());
    for (const GuardedTensor& each : guarded) tensors.push_back(each.tensor());
    return tensors;
  }

  detail::CallSpec spec_of(const std::vector<Tensor>& outputs,
                           const std::vector<Tensor>& inputs) const {
    std::vector<detail::GivenOutput> given;
    for (const Tensor& output : outputs) {
      const bool is_input = given.empty() && call_.in_place >= 0;
      given.push_back({output, false, is_input ? uint64_t{1} << call_.in_place : 0});
    }
    return {.inputs = SpecList(inputs), .outputs = given, .options = call_.options};
  }

  const Case& call_;
  Device device_;
  std::vector<Elements> inputs_;
  std::vector<Scalar> vars_;
  std::vector<Elements> expected_;
};

}  // namespace

std::string first_difference(const Elements& actual, const Elements& expected, uint64_t ulps) {
  for (size_t i = 0; i < expected.bits.size(); ++i) {
    const uint64_t a = actual.bits[i];
    const uint64_t b = expected.bits[i];
    if (std::max(a, b) - std::min(a, b) <= ulps ||
        (detail::is_nan_bits(a, actual.dtype) && detail::is_nan_bits(b, actual.dtype)))
      continue;
    return fmt::format("element {} is {} ({:#x}), not {} ({:#x})", i,
                       detail::format_element(a, actual.dtype), a,
                       detail::format_element(b, actual.dtype), b);
  }
  return "";
}

std::string check_kernel(const Case& call, const Kernel& kernel, Device device,
                         const std::function<void(const detail::CallSpec&)>& see_call) {
  return CaseRunner(call, device).run(kernel, see_call);
}

std::string check_case(const Case& call, Device device,
                       const std::function<void(std::string_view)>& ran) {
  const CaseRunner runner(call, device);
  const Kernel kernel(call.graph);
  const auto& nodes = call.graph.flat().nodes;
  const bool reduces =
      std::ranges::any_of(nodes, [](const detail::Node& node) { return is_reduction(node.op); });

  for (int forced = -1; forced < static_cast<int>(std::size(detail::kScheduleNames)); ++forced) {
    std::optional<detail::ScheduleKind> kind;
    if (forced >= 0) kind = static_cast<detail::ScheduleKind>(forced);
    if (kind && !(call.forces_schedules && detail::MachineTarget{.schedule = kind}.forced(reduces)))
      continue;
    const std::string_view schedule =
        forced < 0 ? "the planner's own" : detail::kScheduleNames[forced];
    std::string difference;
    try {
      const Kernel steered = on_machine(kernel, device, call.machine, kind);
      difference = runner.run(steered, [&](const detail::CallSpec& spec) {
        if (!device.is_cuda() && forced < 0) verify_for_other_hosts(kernel, spec, call.machine);
      });
    } catch (const detail::IllegalSchedule&) {
      if (forced < 0) throw;
      continue;
    } catch (const std::exception& error) {
      difference = error.what();
    }
    if (!difference.empty())
      return fmt::format("schedule {}: {}\n{}", schedule, difference, describe_case(call));
    ran(schedule);
  }
  return "";
}

}  // namespace tiledag::test
