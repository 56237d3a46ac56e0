// Compiling takes most of a random case's time. So here each graph is run on a family of cases,
// whose sizes, gaps, alignments and values differ, and which mostly share their kernels.
// Families are numbered from TILEDAG_TEST_SEED on, and run until TILEDAG_TEST_CASES have.

#include <unistd.h>

#include <csignal>
#include <map>
#include <set>

#include <fmt/core.h>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/runtime/call/kernel_state.h>
#include <tiledag/runtime/cpu/thread_pool.h>
#include <tiledag/runtime/pipeline.h>

#include "setting.h"
#include "support/cases/machines.h"
#include "support/cases/random_case.h"
#include "support/devices.h"

namespace tiledag::test {
namespace {

using Counts = std::map<std::string, int64_t>;

/// How to run the current family again. Touching a guard page prints it too.
class Repetition {
 public:
  Repetition() : before_(std::signal(SIGSEGV, on_fault)) {}
  ~Repetition() { std::signal(SIGSEGV, before_); }
  Repetition(const Repetition&) = delete;
  Repetition& operator=(const Repetition&) = delete;

  static void note(int seed, int variant) {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    text() = fmt::format(
        "case {} of family {} failed. To repeat it, with the same TILEDAG_CPU or TILEDAG_SIM_ARCH:"
        "\n  TILEDAG_TEST_SEED={} TILEDAG_TEST_CASES=1 property_test --gtest_filter='{}.{}'\n",
        variant, seed, seed, test.test_suite_name(), test.name());
  }
  static std::string& text() {
    static std::string text;
    return text;
  }

 private:
  static void on_fault(int number) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text().data(), text().size());
    std::signal(number, SIG_DFL);
  }

  void (*before_)(int);
};

/// How the families of a test are drawn.
struct Sample {
  Case (*draw)(Choices& choices, Device device);
  int cases_in_family;
  int cases;
};

Case any_case(Choices& choices, int64_t one_node_in) {
  if (!choices.one_in(one_node_in))
    return random_case(choices, choices.among({Reductions::exact, Reductions::rounded,
                                               Reductions::none, Reductions::none}));
  return choices.one_in(3) ? random_pooling(choices) : random_node_case(choices);
}

Case near_case(Choices& choices, Device /*device*/) { return any_case(choices, 20); }

// The simulator's memory is the host's, which refuses an allocation far larger than itself.
constexpr int64_t kFarOnGpu = int64_t{1} << 33;
[[maybe_unused]] const int is_memory_set = setenv("TILEDAG_SIM_MEMORY", "1099511627776", 0);

Case far_case(Choices& choices, Device device) {
  Case call = any_case(choices, 2);
  spread_apart(call, choices, device.is_cuda() ? kFarOnGpu : int64_t{8} << 32);
  call.machine = MachineSize::real;
  return call;
}

/// All of a case but its graph and its values.
std::vector<int64_t> layout_of(const Case& call) {
  std::vector<int64_t> words;
  for (const Dims& shape : call.shapes) words.insert(words.end(), shape.begin(), shape.end());
  for (const std::vector<Arrangement>* side : {&call.inputs, &call.outputs}) {
    for (const Arrangement& each : *side) {
      words.insert(words.end(), each.strides.begin(), each.strides.end());
      words.insert(words.end(), {each.lead, each.ends_at_guard ? 1 : 0});
    }
  }
  return words;
}

class Family {
 public:
  Family(int seed, Device device, std::set<size_t>& graphs, Counts& counts)
      : seed_(seed), device_(device), graphs_(graphs), counts_(counts) {
    Choices choices = Choices::seeded(~static_cast<uint64_t>(seed));
    forced_ = choices.one_in(2) ? choices.below(15) : -1;
    threads_ = choices.one_in(4) ? choices.between(2, 5) : 1;
  }

  /// Gives the first difference, or nothing.
  std::string run(const Sample& sample) {
    constexpr int64_t kEnoughElements = 200'000;
    detail::set_thread_count(threads_);
    std::set<std::vector<int64_t>> layouts;
    for (int variant = 0; variant < sample.cases_in_family && elements_ < kEnoughElements;
         ++variant) {
      Repetition::note(seed_, variant);
      Choices choices = Choices::varied(seed_, variant);
      std::optional<Case> call;
      std::string difference;
      try {
        call = sample.draw(choices, device_);
        if (layouts.insert(layout_of(*call)).second) difference = check(*call);
      } catch (const std::exception& error) {
        difference = error.what();
      }
      if (!difference.empty())
        return difference + "\n" + (call ? describe_case(*call) : "") + Repetition::text();
    }
    return "";
  }

 private:
  std::string check(const Case& call) {
    const bool is_same_kernel =
        kernel_ && call.graph.flat().nodes == nodes_ && call.machine == machine_;
    if (!is_same_kernel) make_kernel(call);
    try {
      return check_kernel(call, *kernel_, device_, [&](const detail::CallSpec& spec) {
        count(call, spec);
        if (!is_same_kernel && !device_.is_cuda())
          verify_for_other_hosts(*kernel_, spec, machine_, schedule_);
      });
    } catch (const detail::IllegalSchedule&) {
      if (forced_ < 0) throw;
      forced_ = -1;
      kernel_.reset();
      return check(call);
    }
  }

  void make_kernel(const Case& call) {
    nodes_ = call.graph.flat().nodes;
    graphs_.insert(std::hash<std::string>()(call.graph.text()));
    machine_ = call.machine;
    schedule_.reset();
    if (forced_ >= 0 && call.forces_schedules) {
      const bool reduces = std::ranges::any_of(nodes_, detail::is_reduction, &detail::Node::op);
      schedule_ = static_cast<detail::ScheduleKind>(reduces ? 5 + forced_ % 3 : forced_ % 5);
    }
    kernel_ = on_machine(Kernel(call.graph), device_, machine_, schedule_);
  }

  void count(const Case& call, const detail::CallSpec& spec) {
    const detail::PlannedCall planned =
        detail::plan_call(kernel_->state(), spec, kernel_->state().backend({}, device_));
    std::set<std::string> traits = {"cases"};
    for (size_t i = 0; i < planned.steps.size(); ++i) {
      const auto* node = std::get_if<detail::NodeStep>(&planned.partition.steps[i]);
      const Plan::Step step = planned.steps[i]->describe();
      traits.insert(node != nullptr ? fmt::format("node {}", node->definition->signature.name)
                                    : "schedule " + step.schedule);
      for (const auto& [name, value] : step.details) {
        if (name == "threads" && value != "1" && !device_.is_cuda())
          traits.insert("with several threads");
      }
    }
    if (planned.steps.empty()) traits.insert("with no elements");
    if (planned.steps.size() > 1) traits.insert("with several kernels");
    if (planned.outputs.size() > 1) traits.insert("with several outputs");
    if (call.in_place >= 0) traits.insert("with an output in place");
    for (const std::string& trait : traits) ++counts_[trait];

    int64_t largest = 0;
    for (const TensorSpec& output : planned.outputs) {
      counts_["elements compared"] += detail::element_count(output.shape);
      largest = std::max(largest, detail::element_count(output.shape));
    }
    for (const Dims& shape : call.shapes) largest = std::max(largest, detail::element_count(shape));
    counts_["with 64 elements or more"] += largest >= 64 ? 1 : 0;
    counts_[fmt::format("with {} elements or more", kLargeCase)] += largest >= kLargeCase ? 1 : 0;
    counts_["with a sum that rounds"] += call.ends_in_rounded_sum ? 1 : 0;
    // The interpreter's time follows the elements and the nodes.
    elements_ += largest * (1 + std::ssize(nodes_) / 100);
  }

  int seed_;
  Device device_;
  std::set<size_t>& graphs_;
  Counts& counts_;
  int64_t forced_;  ///< picks a schedule, for as long as that is legal
  int64_t threads_;
  int64_t elements_ = 0;
  std::optional<Kernel> kernel_;
  MachineSize machine_ = MachineSize::real;
  std::optional<detail::ScheduleKind> schedule_;
  std::vector<detail::Node> nodes_;
};

class Families : public OnEachDevice {
 protected:
  static void check(const Sample& sample) {
    const int wanted = setting("TILEDAG_TEST_CASES", sample.cases);
    const int threads = detail::thread_count();
    const int64_t compiles = detail::compile_count();
    const Repetition repetition;
    std::set<size_t> graphs;
    Counts counts;
    std::string difference;
    for (int seed = first_seed(); counts["cases"] < wanted && difference.empty(); ++seed) {
      difference = Family(seed, device(), graphs, counts).run(sample);
      ++counts["families"];
    }
    detail::set_thread_count(threads);
    EXPECT_TRUE(difference.empty()) << difference;

    counts["graphs"] = std::ssize(graphs);
    counts["kernels compiled"] = detail::compile_count() - compiles;
    for (const auto& [name, count] : counts) fmt::print("{:>12} {}\n", count, name);
  }
};

TEST_P(Families, GiveTheInterpretersBits) {
  check(device().is_cuda() ? Sample{near_case, 6, 18} : Sample{near_case, 24, 1000});
}

TEST_P(Families, GiveThemWithOffsetsPast32Bits) {
  if (device().is_cuda()) {
    const std::string refusal = error_of([] {
      constexpr size_t kMostOperands = 10;
      std::vector<Tensor> held;
      while (held.size() < kMostOperands)
        held.push_back(Tensor::empty({kFarOnGpu}, DType::u8, device()));
    });
    if (!refusal.empty()) GTEST_SKIP() << refusal;
  }
  check(device().is_cuda() ? Sample{far_case, 1, 6} : Sample{far_case, 2, 30});
}

TILEDAG_ON_EACH_DEVICE(Families);

}  // namespace
}  // namespace tiledag::test
