#include <random>
#include <set>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/tiledag.h>

#include "support/devices.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Calls : public OnEachDevice {
 protected:
  /// Another view of a tensor's floats.
  static Tensor view(const Tensor& base, int64_t first, const Dims& shape,
                     const Dims& strides = {}) {
    return Tensor::view(base.data<float>() + first, shape, strides, device());
  }

  const Kernel subtract_ =
      fuse([](const Value& a, const Value& b) { return a - b; }, {.name = "subtract"});
};

TEST_P(Calls, BroadcastAsNumPyDoes) {
  const Tensor y = subtract_({tensor<float>({10, 20}, {2, 1}), tensor<float>({1, 2, 3})})[0];
  EXPECT_EQ(y.shape(), Dims({2, 3}));
  EXPECT_THAT(values_of<float>(y), ElementsAre(9, 8, 7, 19, 18, 17));
}

TEST_P(Calls, TakeRankZeroRankSixteenAndNoElements) {
  EXPECT_THAT(values_of<float>(subtract_({tensor<float>({5}, {}), tensor<float>({2}, {})})[0]),
              ElementsAre(3));
  const Dims deep = {2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  EXPECT_THAT(values_of<float>(subtract_({tensor<float>({5, 6}, deep), tensor<float>({1, 2})})[0]),
              ElementsAre(4, 3, 5, 4));
  EXPECT_EQ(subtract_({tensor<float>({}, {0, 3}), tensor<float>({1, 2, 3}, {1, 3})})[0].shape(),
            Dims({0, 3}));
}

TEST_P(Calls, KeepTheMemoryOrderOfTheFirstFullInput) {
  const Tensor memory = tensor(std::vector<float>(120));
  const Tensor channels_last = view(memory, 0, {2, 3, 4, 5}, {60, 1, 15, 3});
  EXPECT_EQ(subtract_({tensor<float>({1, 2, 3}, {3, 1, 1}), channels_last})[0].strides(),
            Dims({60, 1, 15, 3}));
}

TEST_P(Calls, WriteInPlaceAndBetweenAnInputsElements) {
  const Tensor x = tensor<float>({1, 0, 2, 0, 3, 0});
  subtract_.into({view(x, 1, {3}, {2})}, {view(x, 0, {3}, {2}), tensor<float>({10})});
  EXPECT_THAT(values_of<float>(x), ElementsAre(1, -9, 2, -8, 3, -7));
  subtract_.into({x}, {x, tensor<float>({1})});
  EXPECT_THAT(values_of<float>(x), ElementsAre(0, -10, 1, -9, 2, -8));
}

TEST_P(Calls, RefuseOtherOverlapAndWriteNothing) {
  const Tensor x = tensor<float>({1, 2, 3, 4});
  const Tensor one = tensor<float>({1});
  const auto refusal = [&](const Tensor& output, const Tensor& input) {
    return error_of([&] { subtract_.into({output}, {input, one}); });
  };
  subtract_.into({tensor<float>({0, 0, 0})}, {view(x, 0, {3}), one});  // the same call, but warm
  EXPECT_THAT(refusal(view(x, 1, {3}), view(x, 0, {3})),
              HasSubstr("subtract: the output out0 f32[3] overlaps"));
  EXPECT_THAT(refusal(view(x, 0, {2, 2}), view(x, 0, {2, 2}, {1, 2})), HasSubstr("overlaps"));
  EXPECT_THAT(refusal(view(x, 0, {4}, {0}), tensor<float>({1, 2, 3, 4})),
              HasSubstr("overlaps itself"));
  EXPECT_THAT(refusal(Tensor::view(x.data<const float>(), {4}, {}, device()), x),
              HasSubstr("is read-only"));
  const Kernel twice = fuse([](const Value& a) { return std::tuple(a + 1, a + 2); });
  EXPECT_THAT(error_of([&] { twice.into({x, x}, {x}); }), HasSubstr("overlaps out0"));
  EXPECT_THAT(values_of<float>(x), ElementsAre(1, 2, 3, 4));
}

TEST_P(Calls, NameTheOperandAndTheRuleThatItBreaks) {
  const Kernel kernel = compile<ops::ThresholdGradV2DInt32Dag<int32_t>::OpDag>({.name = "op"});
  const Tensor x = tensor<int32_t>({1, 2, 3});
  EXPECT_EQ(error_of([&] { kernel({x}, {1}); }), "op: takes 2 inputs (in0, in1), but was given 1");
  EXPECT_EQ(error_of([&] { kernel({x, x}); }), "op: takes 1 Var (var0), but was given 0");
  EXPECT_EQ(error_of([&] { kernel({x, tensor<float>({1})}, {1}); }),
            "op: in1 must be i32, but is f32[1]");
  EXPECT_EQ(error_of([&] { kernel({x, x}, {0.5}); }), "op: var0 is i32, which cannot hold 0.5");
  EXPECT_EQ(error_of([&] { kernel({x, tensor<int32_t>({1, 2})}, {1}); }),
            "op: cannot broadcast in0 i32[3] with in1 i32[2]: the last axis is 3 in one and 2 in "
            "the other");
  EXPECT_EQ(error_of([&] { kernel.into({tensor<int32_t>({1})}, {x, x}, {1}); }),
            "op: the output out0 i32[1] must have the result's shape, [3]");
  EXPECT_THAT(error_of([&] { kernel({x, x}, {1}, {.axes = {0}}); }),
              HasSubstr("no reduction takes them"));
}

TEST_P(Calls, RefuseANumberThatWrappingWouldChange) {
  const Tensor x = tensor<uint8_t>({200});
  const Kernel least = fuse([](const Value& a) { return min(a, 300); });
  const Kernel quotient = fuse([](const Value& a) { return floor_div(a, 257); });
  EXPECT_THAT(error_of([&] { least({x}); }), HasSubstr("min of u8 cannot take the number 300"));
  EXPECT_THAT(error_of([&] { quotient({x}); }), HasSubstr("cannot take the number 257"));
}

TEST_P(Calls, TakeNoDomainFromAReducedOutput) {
  using Mask = Bind<Vec::CopyIn<uint8_t>, Placeholder::In0<uint1_t>>;
  using One = MAKE_CONST(float, 1);
  using Zero = MAKE_CONST(float, 0);
  using Count =
      Bind<Vec::ReduceSumOp<float>, Bind<Vec::Select<uint8_t, float, 1>, Mask, One, Zero>>;
  const Tensor count = tensor<float>({0}, {});
  compile<DAGSch<Elems<Bind<Vec::CopyOut<float>, Placeholder::Out0<float>, Count>>>>().into(
      {count}, {tensor<uint8_t>({0xff, 1})});
  EXPECT_THAT(values_of<float>(count), ElementsAre(9));
}

TEST_P(Calls, RefuseMixedDevices) {
  float element = 0;
  const Tensor elsewhere =
      Tensor::view(&element, {1}, {}, device().is_cuda() ? Device::cpu() : Device::cuda(0));
  EXPECT_THAT(error_of([&] { subtract_({tensor<float>({1}), elsewhere}); }),
              HasSubstr("must be on one device"));
}

TEST_P(Calls, TellKernelsApartByEveryConstantAndDType) {
  const Tensor one = tensor<float>({1});
  for (const double zero : {0.0, -0.0}) {
    EXPECT_THAT(values_of<float>(fuse([&](const Value& x) { return x / zero; })({one})[0]),
                ElementsAre(1 / zero));
  }
  EXPECT_THAT(values_of<float16_t>(subtract_({tensor<float16_t>({3}), tensor<float16_t>({1})})[0]),
              ElementsAre(2.f));
  EXPECT_THAT(
      values_of<bfloat16_t>(subtract_({tensor<bfloat16_t>({3}), tensor<bfloat16_t>({1})})[0]),
      ElementsAre(2.f));
}

TEST_P(Calls, ShareFewKernelsAmongManySizes) {
  std::set<std::string> sources;
  std::mt19937 engine(1);
  for (int i = 0; i < 60; ++i) {
    const int64_t rows = 2 + engine() % 4000;
    const int64_t columns = 65 + engine() % 4000;
    const SpecList inputs = {{DType::f32, {rows, columns}, {}, device()},
                             {DType::f32, {columns}, {}, device()}};
    sources.insert(subtract_.inspect(device().is_cuda() ? Stage::cuda : Stage::llvm, inputs));
  }
  EXPECT_LE(sources.size(), 10);
}

TEST_P(Calls, CompileNothingAfterPrepare) {
  const Kernel kernel = fuse([](const Value& x) { return x * 7 + 5; });
  const Tensor x = tensor<int16_t>({1, 2, 3});
  kernel.prepare({x});
  const int64_t compiles = detail::compile_count();
  EXPECT_THAT(values_of<int16_t>(kernel({x})[0]), ElementsAre(12, 19, 26));
  EXPECT_EQ(detail::compile_count(), compiles);
}

TILEDAG_ON_EACH_DEVICE(Calls);

}  // namespace
}  // namespace tiledag::test
