// An exported function gives the interpreter's bits at any sizes and strides, between guard pages.
// TILEDAG_TEST_SEED and TILEDAG_TEST_CASES choose another, or a larger, sample of random graphs.

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include <tiledag/nodes/gumbel_softmax/node.h>
#include <tiledag/tiledag.h>

#include "exported.h"
#include "support/cases/random_graph.h"
#include "support/devices.h"
#include "support/sample.h"

namespace tiledag::test {
namespace {

/// Backwards, so that a kernel which needed its tasks in order would fail.
void run_tasks(void* /*context*/, int tasks, void (*task)(void*, int), void* work) {
  while (tasks-- > 0) task(work, tasks);
}

class Caller {
 public:
  Caller(const Case& call, const ExportedFunction& function, Device device, uint64_t seed)
      : call_(call),
        graph_(call.graph.flat()),
        function_(function),
        device_(device),
        choices_(Choices::seeded(seed)),
        engine_(seed) {}

  /// Gives the schedule that it took.
  std::string try_sizes(const Dims& sizes, bool as_exported) {
    const bool scrambles = !as_exported && choices_.one_in(5);
    std::vector<GuardedTensor> tensors;
    std::vector<detail::Elements> inputs;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      detail::Elements drawn = {
          stored_dtype(graph_.inputs[i]), function_.tensors[i].shape(sizes), {}};
      drawn.bits.resize(detail::element_count(drawn.shape));
      for (uint64_t& bits : drawn.bits) bits = random_element(drawn.dtype, engine_);
      tensors.push_back(new_tensor(i, drawn.dtype, sizes, scrambles, as_exported));
      tensors.back().write(drawn);
      inputs.push_back(tensors.back().read());
    }
    std::vector<uint64_t> vars;
    vars.reserve(graph_.vars.size());
    for (const detail::GraphVar& var : graph_.vars)
      vars.push_back(random_element(var.dtype, engine_));
    const std::vector<detail::Elements> expected =
        detail::interpret(graph_, inputs, vars, {{}, call_.options.axes, call_.options.keepdim});

    const int in_place =
        as_exported || !choices_.one_in(3) ? -1 : function_.tensors[inputs.size()].may_be;
    for (const detail::Elements& output : expected) {
      const bool overwrites = tensors.size() == inputs.size() && in_place >= 0 &&
                              !function_.tensors[in_place].needs_strides;
      tensors.push_back(
          overwrites ? GuardedTensor(tensors[in_place])
                     : new_tensor(tensors.size(), output.dtype, sizes, scrambles, as_exported));
    }
    std::string schedule = run(tensors, vars, sizes, scrambles);
    for (size_t i = 0; i < expected.size(); ++i) {
      const GuardedTensor& output = tensors[inputs.size() + i];
      EXPECT_EQ(output.read().bits.size(), expected[i].bits.size());
      if (testing::Test::HasFailure()) break;
      EXPECT_EQ(first_difference(output.read(), expected[i]), "")
          << "output " << i << ", " << schedule << ", in place " << in_place << ", scrambled "
          << scrambles;
      EXPECT_TRUE(output.gaps_are_intact());
    }
    return schedule;
  }

  /// Sizes near the example's, and at the ends of vectors and tiles.
  Dims other_sizes(int64_t most_elements) {
    Dims sizes = function_.example;
    for (int64_t& size : sizes) {
      if (size < 100 && choices_.one_in(2)) continue;
      size = choices_.among<int64_t>(
          {choices_.below(3), choices_.between(1, 9), choices_.between(10, 140),
           int64_t{1} << choices_.between(2, 9), 16 * choices_.between(1, 20), size + 1, size - 1,
           size, 2 * size, choices_.between(100, 6000)});
    }
    while (detail::element_count(at_least(sizes, detail::filled_dims(sizes.size(), 1))) >
           most_elements) {
      int64_t& size = choices_.one_in(4) ? sizes[choices_.below(std::ssize(sizes))]
                                         : *std::ranges::max_element(sizes);
      size /= 2;
    }
    return at_least(sizes, function_.least);
  }

 private:
  static Dims at_least(Dims sizes, const Dims& least) {
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::max(sizes[i], least[i]);
    return sizes;
  }

  GuardedTensor new_tensor(size_t number, DType dtype, const Dims& sizes, bool scrambles,
                           bool as_exported) {
    const ExportedTensor& form = function_.tensors[number];
    const Dims shape = form.shape(sizes);
    Arrangement arrangement = {form.dense_strides(sizes), choices_.one_in(2),
                               !as_exported && choices_.one_in(8) ? choices_.below(9) : 0};
    if (form.needs_strides) arrangement.strides = call_.inputs[number].strides;
    if (scrambles && !form.is_packed) {
      int64_t next = 1;
      const size_t first = choices_.below(4);
      for (size_t i = 0; i < shape.size(); ++i) {
        const size_t axis = (first + i) % shape.size();
        next += choices_.below(3);
        arrangement.strides[axis] = next * choices_.among({1, 1, -1});
        next *= std::max<int64_t>(shape[axis], 1);
      }
    }
    return {dtype, shape, arrangement, device_};
  }

  std::string run(const std::vector<GuardedTensor>& tensors, const std::vector<uint64_t>& vars,
                  const Dims& sizes, bool scrambles) {
    std::vector<void*> addresses;
    std::vector<const int64_t*> strides;
    for (const GuardedTensor& tensor : tensors) {
      const bool is_given =
          scrambles || function_.tensors[strides.size()].needs_strides || choices_.one_in(2);
      addresses.push_back(tensor.tensor().data());
      strides.push_back(is_given ? tensor.tensor().strides().data() : nullptr);
    }
    ExportedOptions options = {.strides = strides.data(), .parallel_for = run_tasks, .threads = 3};
    std::optional<GuardedTensor> workspace;
    if (choices_.one_in(2)) {
      options.workspace_bytes = function_.workspace_bytes(sizes.data(), &options);
      workspace.emplace(DType::u8, Dims{options.workspace_bytes}, Arrangement{{1}}, device_);
      options.workspace = workspace->tensor().data();
    }
    EXPECT_EQ(function_.run(addresses.data(), vars.data(), sizes.data(), &options), 0);
    const char* schedule = function_.schedule(sizes.data(), &options);
    return schedule != nullptr ? schedule : "refused";
  }

  const Case& call_;
  const detail::FlatGraph& graph_;
  const ExportedFunction& function_;
  Device device_;
  Choices choices_;
  std::mt19937_64 engine_;
};

class Exports : public OnEachDevice {
 protected:
  void SetUp() override {
    if (!why_no_exports(device()).empty()) GTEST_SKIP() << why_no_exports(device());
    OnEachDevice::SetUp();
  }

  /// Gives the schedules that ran.
  std::set<std::string> try_many_sizes(const std::vector<Case>& cases, int tries,
                                       int64_t most_elements = 6000) {
    functions = build_exports(cases, device(), folder_);
    std::set<std::string> schedules;
    for (size_t i = 0; i < cases.size() && !HasFailure(); ++i) {
      Caller caller(cases[i], functions[i], device(), i + setting("TILEDAG_TEST_SEED", 1));
      for (int attempt = 0; attempt < tries && !HasFailure(); ++attempt) {
        const bool as_exported =
            attempt == 0 && detail::element_count(functions[i].example) <= most_elements;
        const Dims sizes = as_exported ? functions[i].example : caller.other_sizes(most_elements);
        SCOPED_TRACE(fmt::format("case {} at the sizes {}:\n{}", i, to_string(sizes),
                                 describe_case(cases[i])));
        schedules.insert(caller.try_sizes(sizes, as_exported));
      }
    }
    return schedules;
  }

  std::vector<ExportedFunction> functions;

 private:
  ScratchFolder folder_;
};

Case case_of(const Kernel& kernel, const SpecList& inputs) {
  Case call = {kernel.graph(inputs)};
  for (const TensorSpec& input : inputs) {
    call.shapes.push_back(input.shape);
    call.inputs.push_back({input.strides});
  }
  return call;
}

TEST_P(Exports, EachScheduleRunsAnySizes) {
  const Kernel product = fuse([](const Value& a, const Value& b) { return a * b; });
  const auto totals = [](const Dims& axes) {
    return fuse([axes](const Value& x) { return sum(x, axes); });
  };
  const Kernel centred = fuse([](const Value& x) { return x - amax(x, {-1}, true); });
  const Kernel both_ways =
      fuse([](const Value& x) { return std::array{sum(x, {0}), sum(x, {1})}; });
  const auto f32 = [](const Dims& shape, const Dims& strides = {}) {
    return TensorSpec(DType::f32, shape, strides);
  };
  const auto i32 = [](const Dims& shape) { return TensorSpec(DType::i32, shape); };
  const std::vector<Case> cases = {
      case_of(product, {f32({1 << 20}), f32({1 << 20})}),
      case_of(product, {f32({512, 128}), f32({512, 1})}),
      case_of(product, {f32({1 << 16, 3}), f32({3})}),
      case_of(product, {f32({128, 64}), f32({128, 64}, {1, 128})}),
      case_of(totals({}), {i32({1 << 22})}),
      case_of(totals({1}), {i32({4096, 3})}),
      case_of(centred, {i32({256, 64})}),
      case_of(centred, {i32({256, 67})}),
      case_of(both_ways, {i32({4096, 64})}),
  };
  EXPECT_THAT(try_many_sizes(cases, device().is_cuda() ? 25 : 40),
              testing::IsSupersetOf({"flat", "rows", "short rows", "transposed", "inner reduce",
                                     "outer reduce", "short reduce", "fallback", "none"}));
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_EQ(functions[i].schedule(functions[i].example.data(), nullptr),
              Kernel(cases[i].graph).plan(specs_of(cases[i]), target_for(device())).schedule);
  }
}

TEST_P(Exports, HardSamplesRunAnySizes) {
  const auto sample = [](int axis, const Dims& shape) {
    const Kernel kernel = fuse([=](const Value& x) -> Value {
      return ops::gumbel_softmax(cast(x & 7, DType::f32), 0.5, true, axis, 9, 3);
    });
    return case_of(kernel, {TensorSpec(DType::i8, shape)});
  };
  std::vector<Case> cases = {sample(1, {20, 200}), sample(0, {1 << 20, 8})};
  if (!device().is_cuda())
    cases.insert(cases.end(), {sample(1, {300, 10}), sample(0, {20, 260}), sample(0, {1 << 16, 70}),
                               sample(0, {1 << 23})});
  EXPECT_THAT(try_many_sizes(cases, 12), testing::IsSupersetOf({"inner reduce", "fallback"}));
}

TEST_P(Exports, MatrixProductsRunAnySizes) {
  if (device().is_cuda()) GTEST_SKIP() << "products are exported only for a CPU";
  // Sums of small whole numbers are exact in any order.
  using V = const Value&;
  const auto small = [](V x) { return cast(x & 7, DType::f32); };
  const Kernel product = fuse([=](V x, V y) { return ops::matmul(small(x), small(y)); });
  const Kernel added = fuse([=](V z, V x, V y) { return ops::addmm(z, small(x), small(y)); });
  const Kernel two_layers = fuse([=](V x, V first, V second) {
    const Value hidden = min(ops::linear(small(x), small(first)), 500);
    return sum(min(ops::linear(hidden, small(second)), 1000), {-1});
  });
  const auto i8 = [](const Dims& shape, const Dims& strides = {}) {
    return TensorSpec(DType::i8, shape, strides);
  };
  const std::vector<Case> cases = {
      case_of(added, {TensorSpec(DType::f32, {24, 24}), i8({24, 24}), i8({24, 24})}),
      case_of(product, {i8({4, 70}), i8({70, 40})}),
      case_of(product, {i8({30}), i8({30, 20}, {1, 30})}),
      case_of(product, {i8({2, 20, 30}, {600, 1, 20}), i8({2, 30, 40})}),
      case_of(two_layers, {i8({2, 9, 8}), i8({8, 8}), i8({8, 8})}),
  };
  EXPECT_THAT(
      try_many_sizes(cases, 20, 60'000),
      testing::IsSupersetOf({"short K", "few rows", "one row, by dot products", "fallback"}));
  // Extents that are equal in the example are still sizes of their own.
  EXPECT_EQ(functions[0].example.size(), 3U);
  EXPECT_EQ(functions[4].example.size(), 5U);
  EXPECT_EQ(functions[0].tensors[3].may_be, 0);
}

TEST_P(Exports, ANodeIsExportedAsItsFormula) {
  const Kernel kernel = fuse([](const Value& x) {
    const Value small = cast(x & 7, DType::f32);
    return small - apply_node(detail::sum_along_node(), {Dims{-1}}, {&small, 1})[0];
  });
  EXPECT_THAT(try_many_sizes({case_of(kernel, {{DType::i8, {64, 64}}})}, 15),
              testing::IsSupersetOf({"inner reduce", "fallback"}));
  EXPECT_EQ(functions[0].example.size(), 2U);
}

TEST_P(Exports, RandomGraphsRunAnySizes) {
  Choices choices = Choices::seeded(setting("TILEDAG_TEST_SEED", 1));
  std::vector<Case> cases;
  for (int left = case_count(device().is_cuda() ? 3 : 24); left > 0; --left)
    cases.push_back(random_case(choices, left % 2 == 0 ? Reductions::exact : Reductions::none));
  EXPECT_THAT(try_many_sizes(cases, 10), testing::Contains("fallback"));
}

TILEDAG_ON_EACH_DEVICE(Exports);

}  // namespace
}  // namespace tiledag::test
