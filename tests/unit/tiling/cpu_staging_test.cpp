// Layouts and dtypes that have code of their own, and that random cases seldom draw.

#include <bit>
#include <cmath>

#include <tiledag/build_config.h>
#include <tiledag/dag/formulas/functions.h>
#include <tiledag/runtime/compile.h>

#include "support/cases/random_case.h"
#include "support/devices.h"

namespace tiledag::test {
namespace {

using detail::row_major_strides;

Case case_of(const Kernel& kernel, DType dtype, const std::vector<Dims>& shapes) {
  std::vector<TensorSpec> specs;
  std::vector<Arrangement> dense;
  for (const Dims& shape : shapes) {
    specs.emplace_back(dtype, shape);
    dense.push_back({row_major_strides(shape)});
  }
  return {kernel.graph(specs), shapes, dense};
}

TEST(CpuStaging, ShortGroupsAreTurnedInAndOut) {
  const Kernel centred = fuse([](const Value& x) { return x - amax(x, {-1}, true); });
  for (const DType dtype : {DType::i8, DType::bf16, DType::f32, DType::f64}) {
    for (const int64_t length : {2, 3, 7, 10, 19, 48}) {
      Case call = case_of(centred, dtype, {{131, length}});
      call.in_place = length % 2 == 1 ? 0 : -1;
      if (length < 10) call.machine = MachineSize::small;
      EXPECT_EQ(check_case(call, Device::cpu()), "");
    }
  }
}

TEST(CpuStaging, ACostlyValueIsKeptBetweenPassesAlongAnyAxis) {
  for (const int axis : {0, 1}) {
    const Kernel scaled =
        fuse([=](const Value& x) { return sin(x) * amax(abs(sin(x)), {axis}, true); });
    for (const Dims& shape : {Dims{37, 75}, Dims{75, 5}})
      EXPECT_EQ(check_case(case_of(scaled, DType::f32, {shape}), Device::cpu()), "");
  }
}

TEST(CpuStaging, AFewColumnsShareEachVector) {
  const Kernel kernel = fuse([](const Value& x, const Value& scale) {
    const Value scaled = x * scale;
    const Value peak = amax(scaled, {1}, true);
    const Value first = amin(select(scaled == peak, iota(x, 1), INT64_MAX), {1}, true);
    return std::array{scaled - peak, first, sum(scaled > 0, {1}, true)};
  });
  for (const auto& [dtype, columns] :
       {std::pair(DType::f32, 2), {DType::bf16, 4}, {DType::i8, 8}, {DType::f64, 8}}) {
    Case call = case_of(kernel, dtype, {{3, 333, columns}, {columns}});
    if (detail::kHasLlvm) {
      EXPECT_THAT(
          kernel.plan({TensorSpec(dtype, call.shapes[0]), TensorSpec(dtype, {columns})}).reason,
          testing::HasSubstr("groups that interleave"));
    }
    for (const MachineSize machine : {MachineSize::real, MachineSize::small}) {
      call.machine = machine;
      call.in_place = columns == 4 ? -1 : 0;
      EXPECT_EQ(check_case(call, Device::cpu()), "");
    }
  }
}

TEST(CpuStaging, AnOutputOfAnotherOrderIsTurned) {
  const Kernel added = fuse([](const Value& a, const Value& b) { return a + b; });
  for (const DType dtype : {DType::i8, DType::f16, DType::f32, DType::i64}) {
    for (const Dims& shape : {Dims{70, 83}, Dims{3, 83}, Dims{83, 3}, Dims{18, 21}}) {
      Case call = case_of(added, dtype, {shape, shape});
      call.outputs = {{{1, shape[0]}}};
      call.inputs[1] = call.outputs[0];
      EXPECT_EQ(check_case(call, Device::cpu()), "");
    }
  }
}

TEST(CpuStaging, PairsOfBf16KeepTheirPlaces) {
  const Kernel product = fuse([](const Value& a, const Value& b) { return a * b + a; });
  const Kernel counted = fuse([](const Value& a, const Value& b) {
    return std::tuple(sum(cast(a < b, DType::i32), {1}), sum(cast(a + b > 0, DType::i32), {0}));
  });
  for (const Kernel& kernel : {product, counted}) {
    for (const Dims& other : {Dims{5, 141}, Dims{141}, Dims{5, 1}}) {
      Case call = case_of(kernel, DType::bf16, {{5, 141}, other});
      if (other.size() == 1) call.machine = MachineSize::small;
      EXPECT_EQ(check_case(call, Device::cpu()), "");
    }
  }
}

TEST(CpuStaging, NoNanBecomesANumberOnItsWayToBf16) {
  const auto all_nan = [](const Tensor& result) {
    return std::ranges::all_of(values_of<bfloat16_t>(result),
                               [](bfloat16_t x) { return std::isnan(static_cast<float>(x)); });
  };
  const Kernel product =
      fuse([](const Value& a, const Value& b) { return cast(a * b, DType::bf16); });
  const Tensor ones = tensor_of(std::vector(64, bfloat16_t(1)), {64});
  for (const uint32_t bits : {0x7FFFFFFFU, 0xFFFFFFFFU, 0x7F800001U}) {
    EXPECT_TRUE(
        all_nan(product({ones, tensor_of(std::vector(64, std::bit_cast<float>(bits)), {64})})[0]));
  }
  for (const uint16_t bits : {0x7FFF, 0xFFFF}) {
    EXPECT_TRUE(all_nan(
        product({ones, tensor_of(std::vector(64, std::bit_cast<bfloat16_t>(bits)), {64})})[0]));
    EXPECT_TRUE(all_nan(
        product({ones, tensor_of(std::vector(64, std::bit_cast<float16_t>(bits)), {64})})[0]));
  }
  EXPECT_TRUE(all_nan(product({ones}, {std::bit_cast<double>(~uint64_t{0})})[0]));
}

}  // namespace
}  // namespace tiledag::test
