#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include <tiledag/dag/interpreter/evaluate.h>
#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail {
namespace {

TEST(SmallFloats, ConvertInConstantExpressions) {
  static_assert(float16_t(1).bits == 0x3c00);
  static_assert(bfloat16_t(float16_t(1.5)).bits == 0x3fc0);
  static_assert(float16_t(Cmp::EQ).bits == 0x4000);
  static_assert(float16_t(65520.0).bits == 0x7c00);
  static_assert(bfloat16_t(-std::numeric_limits<double>::infinity()).bits == 0xff80);
  static_assert(float8_e4m3_t(1e9).bits == 0x7e);
  EXPECT_EQ(static_cast<float>(float16_t::from_bits(1)), 0x1p-24f);
}

TEST(DTypes, DispatchPicksTheElementTypeOfEach) {
  for (const DTypeInfo& row : kDTypes) {
    EXPECT_EQ(dispatch(row.dtype, []<class T>() { return dtype_of<T>; }), row.dtype);
  }
  EXPECT_EQ(dtype_of<long long>, DType::i64);
}

TEST(DTypes, KnowWhichHoldEveryValueOfAnother) {
  EXPECT_TRUE(holds_all(DType::f16, DType::u8));
  EXPECT_TRUE(holds_all(DType::bf16, DType::i8));
  EXPECT_TRUE(holds_all(DType::f16, DType::f8e5m2));
  EXPECT_TRUE(holds_all(DType::f64, DType::u32));
  EXPECT_FALSE(holds_all(DType::f32, DType::i32));
  EXPECT_FALSE(holds_all(DType::f16, DType::i16));
  EXPECT_FALSE(holds_all(DType::f16, DType::bf16));
  EXPECT_FALSE(holds_all(DType::bf16, DType::f16));
  EXPECT_FALSE(holds_all(DType::u64, DType::i8));
  EXPECT_FALSE(holds_all(DType::i64, DType::f8e4m3));
}

TEST(Scalars, HoldIntegersThatADoubleCannot) {
  EXPECT_EQ(convert(Scalar((int64_t{1} << 53) + 1), DType::i64), (uint64_t{1} << 53) + 1);
  EXPECT_EQ(convert(Scalar(UINT64_MAX), DType::u64), UINT64_MAX);
}

TEST(Evaluate, NarrowFmaRoundsOnce) {
  // The product is half-way between two bf16, and the addend is too small for even a double to
  // keep.
  const Node fma = {Op::fma, DType::bf16, {0, 0, 0}};
  const auto with_addend = [&](double c) {
    const uint64_t operands[] = {convert(1.0625, DType::bf16), convert(1.0625, DType::bf16),
                                 convert(c, DType::bf16)};
    return to_double(evaluate(fma, DType::bf16, operands), DType::bf16);
  };
  EXPECT_EQ(with_addend(0), 1.125);
  EXPECT_EQ(with_addend(0x1p-100), 1.1328125);
}

TEST(Evaluate, IntegerOperationsNeverTrap) {
  const auto apply = [](Op op, int32_t a, int32_t b) {
    const uint64_t operands[] = {static_cast<uint32_t>(a), static_cast<uint32_t>(b)};
    return static_cast<int32_t>(evaluate({op, DType::i32, {0, 0}}, DType::i32, operands));
  };
  EXPECT_EQ(apply(Op::div, INT32_MIN, -1), INT32_MIN);
  EXPECT_EQ(apply(Op::div, 7, 0), 0);
  EXPECT_EQ(apply(Op::rem, -7, 3), -1);
  EXPECT_EQ(apply(Op::shl, 1, 32), 0);
  EXPECT_EQ(apply(Op::shr, -8, -1), -1);
}

}  // namespace
}  // namespace tiledag::detail
