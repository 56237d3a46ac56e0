#include <random>
#include <set>

#include <tiledag/runtime/tensor/overlap.h>
#include <tiledag/tiledag.h>

#include "support/devices.h"

namespace tiledag::test {
namespace {

using testing::HasSubstr;

TEST(Tensors, RefuseLayoutsThatCannotExist) {
  float memory[2] = {};
  const int64_t huge = int64_t{1} << 40;
  EXPECT_THAT(error_of([] { Tensor::empty({2, -1}, DType::f32); }), HasSubstr("negative extent"));
  EXPECT_THAT(error_of([&] { Tensor::empty({huge, huge}, DType::f32); }), HasSubstr("overflows"));
  EXPECT_THAT(error_of([&] { Tensor::empty({huge, 1 << 20}, DType::f32); }),
              HasSubstr("out of memory"));
  EXPECT_THAT(error_of([] { Tensor::empty(std::vector<int>(17, 1), DType::f32); }),
              HasSubstr("at most 16 axes"));
  EXPECT_THAT(error_of([&] { Tensor::view(memory, {2}, {1, 1}); }),
              HasSubstr("one stride for each axis"));
  EXPECT_THAT(error_of([&] { Tensor::view(memory, {huge}, {huge}); }), HasSubstr("overflows"));
  EXPECT_THAT(error_of([&] { Tensor::view(reinterpret_cast<char*>(memory) + 1, DType::f32, {1}); }),
              HasSubstr("multiple of 4"));
  EXPECT_THAT(error_of([] { Tensor::view(static_cast<float*>(nullptr), {1}); }), HasSubstr("null"));
}

TEST(Tensors, TakeExtentsOfAnyIntegerType) {
  const std::vector<float> row(3);
  EXPECT_EQ(to_string(Tensor::empty({2, row.size()}, DType::f32).shape()), "[2,3]");
}

TEST(Tensors, GiveTheirElementsOnlyAsWhatTheyAre) {
  const float memory[1] = {3};
  const Tensor tensor = Tensor::view(memory, {1});
  EXPECT_EQ(*tensor.data<const float>(), 3);
  EXPECT_THAT(error_of([&] { tensor.data<float>(); }), HasSubstr("read-only"));
  EXPECT_THAT(error_of([&] { tensor.data<const int32_t>(); }), HasSubstr("asked for as i32"));
}

std::multiset<const char*> bytes_of(const Tensor& tensor) {
  std::multiset<const char*> bytes;
  const int size = size_of(tensor.dtype());
  detail::for_each_offset(tensor.shape(), tensor.strides(), [&](int64_t offset) {
    for (int byte = 0; byte < size; ++byte)
      bytes.insert(static_cast<const char*>(tensor.data()) + offset * size + byte);
  });
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 engine(1);
  std::vector<int64_t> memory(4096);
  const auto random_view = [&] {
    const DType dtype = engine() % 2 == 0 ? DType::f32 : DType::f16;
    Dims shape;
    Dims strides;
    for (auto rank = engine() % 4; rank > 0; --rank) {
      shape.push_back(1 + engine() % 4);
      strides.push_back(static_cast<int64_t>(engine() % 25) - 12);
    }
    return Tensor::view(reinterpret_cast<char*>(&memory[2048]) + engine() % 16 * size_of(dtype),
                        dtype, shape, strides);
  };
  for (int i = 0; i < 3000; ++i) {
    const Tensor a = random_view();
    const Tensor b = random_view();
    const auto of_a = bytes_of(a);
    const bool meet =
        std::ranges::any_of(bytes_of(b), [&](const char* byte) { return of_a.contains(byte); });
    const bool repeats = std::ranges::adjacent_find(of_a) != of_a.end();
    ASSERT_EQ(detail::find_overlap(a, b), meet ? detail::Overlap::some : detail::Overlap::none)
        << i;
    ASSERT_EQ(detail::find_self_overlap(a.shape(), a.strides()),
              repeats ? detail::Overlap::some : detail::Overlap::none)
        << i;
  }
}

TEST(Overlap, GivesUpOnAHardCaseInsteadOfHanging) {
  Dims strides;
  std::mt19937_64 engine(1);
  for (int axis = 0; axis < kMaxRank; ++axis)
    strides.push_back((int64_t{1} << 54) + static_cast<int64_t>(engine() >> 11));
  EXPECT_EQ(detail::find_self_overlap(detail::filled_dims(kMaxRank, 3), strides),
            detail::Overlap::undecided);
}

}  // namespace
}  // namespace tiledag::test
