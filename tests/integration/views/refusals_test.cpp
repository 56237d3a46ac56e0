// Bad views, from C++ and from graph files.

#include <tiledag/dag/text/graph_text.h>

#include "support.h"

namespace tiledag::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

/// The message, after the operator's name, which it must start with.
std::string refusal(const Dims& shape, const Unary& view) {
  const std::string message = error_of([&] { fuse(view, {.name = "op"})({counting(shape)}); });
  return message.starts_with("op: ") ? message.substr(4) : "no name in: " + message;
}

// x is f32[4,6].
#define EXPECT_REFUSAL(view, message) \
  EXPECT_EQ(refusal({4, 6}, [](const Value& x) { return view; }), message)

TEST(BadViews, SlicesAndIndices) {
  EXPECT_REFUSAL(slice(x, 0, {.step = 0}), "a slice of in0 f32[4,6] has the step 0");
  EXPECT_REFUSAL(slice(x, 2, {}), "axis 2 is out of range for a tensor of rank 2");
  EXPECT_REFUSAL(slice(x, 99, {}), "axis 99 is out of range: a tensor has at most 16 axes");
  EXPECT_REFUSAL(slice(x, 0, {size_along(x, 0) / 2}),
                 "a size must be an integer, but is f64; `/` gives a float, and floor division an "
                 "integer");
  EXPECT_REFUSAL(slice(x, 0, {sum(x > 0)}),
                 "a size must be plain arithmetic on extents and numbers, not on elements, but is "
                 "the result of reduce_sum, i64[]");
  EXPECT_REFUSAL(flip(sum(x), 0),
                 "slice needs an axis, but the result of reduce_sum, f32[] has none");
  EXPECT_REFUSAL(pick(x, 1, 6),
                 "the index 6 does not suit axis 1 of in0 f32[4,6]: it must be from -6 to 5");
  EXPECT_REFUSAL(with_pick(x, 0, -5, 0),
                 "the index -5 does not suit axis 0 of in0 f32[4,6]: it must be from -4 to 3");
  EXPECT_REFUSAL(with_slice(x, 1, {1}, x),
                 "cannot write in0 f32[4,6] to a slice of in0 f32[4,6] that has the shape [4,5]");
  EXPECT_EQ(refusal({0}, [](const Value& x) { return pick(x, 0, 0); }),
            "the index 0 does not suit axis 0 of in0 f32[0]: none is possible");
}

TEST(BadViews, AxesAndReshapes) {
  EXPECT_REFUSAL(transpose(x, 2, 2), "axis 2 is out of range for a tensor of rank 2");
  EXPECT_REFUSAL(permute(x, {0}), "permute takes each of the 2 axes once, not [0]");
  EXPECT_REFUSAL(permute(x, {1, -1}), "axis 1 is given twice");
  EXPECT_REFUSAL(reshape(x, {5, 5}),
                 "cannot reshape in0 f32[4,6] to [5,5]: the counts of elements differ");
  EXPECT_REFUSAL(reshape(x, {5, -1}),
                 "cannot reshape in0 f32[4,6]: no one size for the -1 of [5,-1] gives 24 elements");
  EXPECT_REFUSAL(reshape(x, {-1, -1}), "the sizes [-1,-1] must not be negative, but for one -1");
  EXPECT_REFUSAL(unflatten(x, 1, {4, 2}),
                 "cannot reshape in0 f32[4,6] to [4,4,2]: the counts of elements differ");
  EXPECT_REFUSAL(flatten(x, 1, 0), "flatten's first axis, 1, comes after its last, 0");
  EXPECT_REFUSAL(flatten(x, 0, 99), "axis 99 is out of range: a tensor has at most 16 axes");
  EXPECT_REFUSAL(squeeze(x, 0), "cannot squeeze axis 0 of in0 f32[4,6]: its extent is 4, not 1");
  EXPECT_REFUSAL(expand(x, {-1, 6}), "the size -1 does not suit a new shape: it must be 0 or more");
  EXPECT_REFUSAL(expand(x, {5, 6}),
                 "cannot broadcast in0 f32[4,6] with the shape [5,6]: axis -2 is 4 in one and 5 in "
                 "the other");
  EXPECT_REFUSAL(tile(x, 2, 2), "axis 2 is out of range for a tensor of rank 2");
  EXPECT_REFUSAL(tile(x, 0, -1),
                 "the count -1 does not suit axis 0 of in0 f32[4,6]: it must be 0 or more");
  EXPECT_REFUSAL(tril(flatten(x)), "axis -2 is out of range for a tensor of rank 1");
  EXPECT_REFUSAL(arange(-size_along(x, 0)),
                 "the size -4 does not suit a new shape: it must be 0 or more");
}

TEST(BadViews, JointsPadsAndWindows) {
  EXPECT_REFUSAL(cat({x, transpose(x, 0, 1)}, 0),
                 "cannot join in0 f32[4,6] and the result of transpose, f32[6,4] along axis 0: "
                 "their other axes must be equal");
  EXPECT_REFUSAL(split(x, 1, {2, 3})[0],
                 "cannot split axis 1 of in0 f32[4,6]: the sizes add up to 5, not 6");
  EXPECT_REFUSAL(split(x, 1, {-1, 7})[0],
                 "the size -1 does not suit axis 1 of in0 f32[4,6]: it must be from 0 to 6");
  EXPECT_REFUSAL(chunk(x, 0, 0)[0], "chunk makes 1 part or more, not 0");
  EXPECT_REFUSAL(pad(x, 0, 4, 0, Padding::reflect),
                 "the padding 4 does not suit axis 0 of in0 f32[4,6]: it must be from 0 to 3");
  EXPECT_REFUSAL(pad(x, 0, 0, 5, Padding::circular),
                 "the padding 5 does not suit axis 0 of in0 f32[4,6]: it must be from 0 to 4");
  EXPECT_REFUSAL(pad(x, 0, -3, -2),
                 "the padding -2 does not suit axis 0 of in0 f32[4,6]: it must be -1 or more");
  EXPECT_REFUSAL(
      windows(x, 1, 7),
      "windows along axis 1 of in0 f32[4,6] must have a length from 0 to 6 and a step of "
      "1 or more, but have 7 and 1");
  EXPECT_EQ(error_of([] { cat({}, 0); }), "cat and stack need one tensor or more");
  EXPECT_EQ(error_of([] { zeros({2, 3}, DType::f32); }),
            "a formula on Values needs an operand that is not a plain number");
}

TEST(BadViews, NoSizeWrapsIntoAValidOne) {
  const Unary views[] = {
      [](const Value& x) { return pad(x, 1, INT64_MAX, INT64_MAX); },
      [](const Value& x) { return pad(x, 1, INT64_MAX - 6, 6); },
      [](const Value& x) { return pad(x, 1, INT64_MAX, INT64_MAX, Padding::replicate); },
      [](const Value& x) { return split(x, 1, {INT64_MAX, INT64_MAX, 8})[2]; },
      [](const Value& x) { return tile(x, 0, int64_t{1} << 62); },
      [](const Value& x) { return repeat_each(x, 0, int64_t{1} << 50); },
      [](const Value& x) { return reshape(x, {(int64_t{1} << 62) + 6, 4}); },
      [](const Value& x) { return expand(x, {int64_t{1} << 62, 1, 1}); },
      [](const Value& x) { return arange(size_along(x, 0) << 60); },
      [](const Value& x) { return pick(x, 0, UINT64_MAX); }};
  for (const Unary& view : views) {
    EXPECT_THAT(refusal({4, 6}, view),
                AllOf(testing::Not(StartsWith("no name")),
                      testing::ContainsRegex("overflows|too large|does not suit")));
  }
}

TEST(BadViews, NoneMakesASeventeenthAxis) {
  const Dims ones = detail::filled_dims(kMaxRank, 1);
  const Unary views[] = {[](const Value& x) { return windows(x, 0, 1); },
                         [](const Value& x) { return unflatten(x, 0, {1, 1}); },
                         [](const Value& x) { return stack({x, x}, 0); },
                         [](const Value& x) { return tile(x, 0, 2); }};
  for (const Unary& view : views)
    EXPECT_EQ(refusal(ones, view), "a tensor has at most 16 axes, but 17 were given");
}

TEST(BadViews, NothingIsWrittenAndTheKernelStillWorks) {
  const Kernel kernel =
      fuse([](const Value& x, const Value& t) { return std::array{x + 1, with_pick(x, 0, t, 0)}; });
  const Tensor x = counting({3});
  const Tensor y = counting({3});
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_THAT(error_of([&] { kernel.into({y, x}, {x}, {3}); }), HasSubstr("the index 3"));
    EXPECT_EQ(shown(y), turn == 0 ? "[3] 1 2 3" : "[3] 2 3 4");
    EXPECT_EQ(shown(x), turn == 0 ? "[3] 1 2 3" : "[3] 1 0 3");
    kernel.into({y, x}, {x}, {1});
  }
}

/// Of a file whose result is that line, run on f32[4,6].
std::string file_refusal(const std::string& line) {
  return error_of([&] {
    const std::string text =
        "tiledag 1\ngraph \"op\"\ninput 0 \"x\" f32\n%x: f32 = input 0\n%one: i64 = constant 1\n"
        "%places: i64 = iota %x [0]\n%y: " +
        line + "\noutput 0 \"y\" %y\nend\n";
    Kernel(Graph(detail::parse_graph(text, "op.tdg")))({counting({4, 6})});
  });
}

TEST(BadViews, AMalformedLineIsRefusedWithItsNumber) {
  for (const char* line :
       {"f32 = slice %x, %one, %one [0]", "f32 = slice %x, %one, %one, %one, %one [0]",
        "f32 = slice %x, %x, %one, %one [0]", "f16 = transpose %x [0,1]", "f32 = cat [0]",
        "f32 = cat %x, %one [0]", "f32 = cat %x, %later [0]",
        "f32 = window.keep %x, %one, %one [0]", "f32 = shape %x, %one []",
        "f32 = transpose %x [0,0]", "f32 = transpose %x [0,16]",
        "f32 = with_slice %x, %one, %one, %one, %one [0]",
        "i64 = check_within.none %one, %one, %one, %x []"})
    EXPECT_THAT(file_refusal(line), StartsWith("op.tdg:7")) << line;
}

TEST(BadViews, ALineThatNoShapeSuitsIsRefusedAtTheCall) {
  EXPECT_EQ(file_refusal("f32 = slice %x, %one, %one, %one [0,1]"), "op: slice takes one axis");
  EXPECT_EQ(file_refusal("f32 = cat %x, %x []"), "op: cat takes one axis");
  EXPECT_EQ(file_refusal("f32 = transpose %x [1]"), "op: transpose takes two axes, not [1]");
  EXPECT_THAT(file_refusal("f32 = window %x, %places, %one [0]"),
              StartsWith("op: a size must be plain arithmetic"));
  EXPECT_THAT(file_refusal("f32 = fold %x, %x, %one [1]"),
              StartsWith("op: x f32[4,6] must have the shape of the windows"));
}

}  // namespace
}  // namespace tiledag::test
