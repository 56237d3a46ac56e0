// Each function of views.h, against values that were worked out by hand.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include <tiledag/runtime/cache/code_cache.h>

#include "support.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;

/// A value, and what it must hold.
struct Worked {
  Value value;
  std::string text;
};

class Views : public OnEachDevice {
 protected:
  static Tensor counting(const Dims& shape, DType dtype = DType::f32) {
    return test::counting(shape, device(), dtype);
  }

  /// All are outputs of one kernel, so that little is compiled.
  static void expect(const Tensor& x, const std::function<std::vector<Worked>(const Value&)>& all) {
    std::vector<std::string> texts;
    const Kernel kernel = fuse([&](const Value& input) {
      std::vector<Value> values;
      for (const Worked& each : all(input)) {
        values.push_back(each.value);
        texts.push_back(each.text);
      }
      return values;
    });
    const std::vector<Tensor> results = kernel({x});
    ASSERT_EQ(results.size(), texts.size());
    for (size_t i = 0; i < texts.size(); ++i)
      EXPECT_EQ(shown(results[i]), texts[i]) << "value " << i;
  }
};

TEST_P(Views, SlicesFollowPythonsRules) {
  expect(counting({6}), [](const Value& x) -> std::vector<Worked> {
    return {{slice(x, 0, {1, 4}), "[3] 2 3 4"},
            {slice(x, 0, {-2}), "[2] 5 6"},
            {slice(x, -1, {.step = 4}), "[2] 1 5"},
            {slice(x, 0, {{}, {}, -1}), "[6] 6 5 4 3 2 1"},
            {slice(x, 0, {4, 0, -3}), "[2] 5 2"},
            {slice(x, 0, {4, 2}), "[0]"},
            {slice(x, 0, {-100, 100}), "[6] 1 2 3 4 5 6"},
            {slice(x, 0, {INT64_MIN, INT64_MAX, INT64_MAX}), "[1] 1"},
            {slice(x, 0, {INT64_MAX, INT64_MIN, INT64_MIN}), "[1] 6"},
            {slice(x, 0, {4, UINT64_MAX}), "[2] 5 6"},
            {slice(x, 0, {floor_div(size_along(x, 0), 2)}), "[3] 4 5 6"},
            {pick(x, 0, -2), "[] 5"}};
  });
}

TEST_P(Views, AWriteReplacesItsSlice) {
  expect(counting({2, 3}), [](const Value& x) -> std::vector<Worked> {
    return {{with_slice(x, 1, {1}, slice(x, 1, {.stop = -1})), "[2,3] 1 1 2 4 4 5"},
            {with_slice(x, 1, {.step = -2}, arange(size_along(x, 0))), "[2,3] 1 2 0 1 5 0"},
            {with_slice(x, 0, {2}, 9), "[2,3] 1 2 3 4 5 6"},
            {with_pick(x, 0, -1, 9), "[2,3] 1 2 3 9 9 9"},
            {with_pick(x, -1, 0, pick(x, 1, 2)), "[2,3] 3 2 3 6 5 6"}};
  });
}

TEST_P(Views, AxesAreMovedSplitAndJoined) {
  expect(counting({2, 1, 3}), [](const Value& x) -> std::vector<Worked> {
    return {{transpose(x, 0, -1), "[3,1,2] 1 4 2 5 3 6"},
            {transpose(x, 2, -1), "[2,1,3] 1 2 3 4 5 6"},
            {permute(x, {2, 0, 1}), "[3,2,1] 1 4 2 5 3 6"},
            {reshape(x, {-1, 2}), "[3,2] 1 2 3 4 5 6"},
            {reshape(transpose(x, 0, 2), {2, 3}), "[2,3] 1 4 2 5 3 6"},
            {unflatten(flatten(x), 0, {3, -1, 1}), "[3,2,1] 1 2 3 4 5 6"},
            {flatten(x, 1), "[2,3] 1 2 3 4 5 6"},
            {flatten(x, -3, 1), "[2,3] 1 2 3 4 5 6"},
            {unsqueeze(squeeze(x, 1), -1), "[2,3,1] 1 2 3 4 5 6"},
            {expand(x, {2, 2, 3}), "[2,2,3] 1 2 3 1 2 3 4 5 6 4 5 6"}};
  });
}

TEST_P(Views, ElementsAreReorderedAndRepeated) {
  expect(counting({2, 3}), [](const Value& x) -> std::vector<Worked> {
    return {{flip(x, 0), "[2,3] 4 5 6 1 2 3"},
            {roll(x, 1, 1), "[2,3] 3 1 2 6 4 5"},
            {roll(x, 1, INT64_MIN), "[2,3] 3 1 2 6 4 5"},
            {tile(x, -1, 2), "[2,6] 1 2 3 1 2 3 4 5 6 4 5 6"},
            {tile(x, 0, 0), "[0,3]"},
            {repeat_each(x, 1, 2), "[2,6] 1 1 2 2 3 3 4 4 5 5 6 6"},
            {windows(x, 1, 2), "[2,2,2] 1 2 2 3 4 5 5 6"},
            {windows(x, 0, 2, INT64_MAX), "[1,3,2] 1 4 2 5 3 6"},
            {tril(x), "[2,3] 1 0 0 4 5 0"},
            {triu(x, 1), "[2,3] 0 2 3 0 0 6"},
            {tril(x, INT64_MIN), "[2,3] 0 0 0 0 0 0"}};
  });
}

TEST_P(Views, PartsAreJoinedAndTakenApart) {
  expect(counting({5}), [](const Value& x) -> std::vector<Worked> {
    const std::vector<Value> parts = split(x, 0, {2, 0, 3});
    const std::vector<Value> chunks = chunk(x, 0, 4);
    return {{cat({parts[2], parts[1], -parts[0]}, 0), "[5] 3 4 5 -1 -2"},
            {cat({cast(parts[0], DType::i8), parts[0] / 4}, 0), "[4] 1 2 0.25 0.5"},
            {stack({chunks[0], chunks[1]}, -1), "[2,2] 1 3 2 4"},
            {chunks[2], "[1] 5"},
            {chunks[3], "[0]"}};
  });
}

TEST_P(Views, EachKindOfPadding) {
  expect(counting({3}), [](const Value& x) -> std::vector<Worked> {
    return {{pad(x, 0, 1, 2), "[6] 0 1 2 3 0 0"},
            {pad(x, 0, -1, 1, -INFINITY), "[3] 2 3 -inf"},
            {pad(x, 0, 2, -3, 7), "[2] 7 7"},
            {pad(x, 0, 2, 1, Padding::reflect), "[6] 3 2 1 2 3 2"},
            {pad(x, 0, 4, 1, Padding::replicate), "[8] 1 1 1 1 1 2 3 3"},
            {pad(x, 0, 1, 3, Padding::circular), "[7] 3 1 2 3 1 2 3"}};
  });
}

TEST_P(Views, FactoriesTakeTracedSizes) {
  expect(counting({3}), [](const Value& x) -> std::vector<Worked> {
    const Value n = size_along(x, 0);
    return {{zeros({2, n - 1}, DType::f16), "[2,2] 0 0 0 0"},
            {full({n}, 2.75, DType::i8), "[3] 2 2 2"},
            {full({2}, sum(x), DType::f64), "[2] 6 6"},
            {arange(n + 1), "[4] 0 1 2 3"},
            {x * arange(n), "[3] 0 2 6"},
            {arange(n - 3), "[0]"}};
  });
}

TEST_P(Views, RankZero) {
  expect(counting({}), [](const Value& x) -> std::vector<Worked> {
    return {{flatten(x), "[1] 1"},
            {reshape(reshape(x, {1, 1}), {}), "[] 1"},
            {permute(x, {}), "[] 1"},
            {stack({x, -x}, 0), "[2] 1 -1"},
            {expand(x, {2}), "[2] 1 1"}};
  });
}

TEST_P(Views, EmptyTensors) {
  expect(counting({2, 0}), [](const Value& x) -> std::vector<Worked> {
    return {{transpose(x, 0, 1), "[0,2]"},
            {reshape(x, {5, -1}), "[5,0]"},
            {roll(x, 1, 3), "[2,0]"},
            {pad(x, 1, 1, 1, 7), "[2,2] 7 7 7 7"},
            {pad(x, 0, 1, 1, Padding::reflect), "[4,0]"},
            {sum(windows(x, 1, 0), {-1}), "[2,1] 0 0"},
            {cat({x, full({size_along(x, 0), 1}, 3, DType::f32), x}, 1), "[2,1] 3 3"}};
  });
}

TEST_P(Views, RankSixteen) {
  const Dims shape = {2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2};
  expect(counting(shape), [&](const Value& x) -> std::vector<Worked> {
    return {{transpose(x, -16, 15), to_string(shape) + " 1 3 2 4"},
            {roll(x, 15, 1), to_string(shape) + " 2 1 4 3"},
            {flatten(pad(flip(x, -16), 15, 1, 0)), "[6] 0 3 4 0 1 2"}};
  });
}

// 2049 is no f16, so each result would be 0 if a view rounded it.
TEST_P(Views, NoViewRoundsANarrowFloat) {
  expect(counting({1}, DType::f16), [](const Value& x) {
    const Value odd = x + 2048;
    std::vector<Worked> all;
    for (const Value& moved :
         {flip(odd, 0), reshape(odd, {1, 1}), cat({odd, x}, 0), stack({odd, odd}, 0),
          pad(odd, 0, 0, 1), pad(odd, 0, 1, 1, Padding::replicate), roll(odd, 0, 1),
          tile(odd, 0, 2), windows(odd, 0, 1), tril(unsqueeze(odd, 0)),
          with_slice(cat({odd, odd}, 0), 0, {1}, 5)})
      all.push_back({pick(flatten(moved), 0, 0) - 2048, "[] 1"});
    all.push_back({with_slice(x, 0, {}, odd) - 2048, "[1] 0"});  // a patch is converted
    return all;
  });
}

TEST_P(Views, ANanKeepsItsPayload) {
  const Kernel kernel = fuse([](const Value& x) { return pad(cat({flip(x, 0), x}, 0), 0, 1, 0); });
  const Tensor x = upload({DType::bf16, {2}, {0x7f81, 0xffc5}}, device());
  EXPECT_THAT(download(kernel({x})[0]).bits, ElementsAre(0, 0xffc5, 0x7f81, 0x7f81, 0xffc5));
}

TEST_P(Views, ANewNumberGivesNewSizesWithNoNewTrace) {
  int traces = 0;
  const Kernel kernel = fuse([&](const Value& x, const Value& start, const Value& scale) {
    ++traces;
    return slice(x, 0, {start}) * scale;
  });
  const Tensor x = counting({4});
  EXPECT_EQ(shown(kernel({x}, {1, 0.5})[0]), "[3] 1 1.5 2");
  EXPECT_EQ(shown(kernel({x}, {-1, 0.5})[0]), "[1] 2");
  EXPECT_EQ(shown(kernel({x}, {9, 0.5})[0]), "[0]");
  EXPECT_EQ(shown(kernel({x}, {1, 2.0})[0]), "[3] 4 6 8");
  EXPECT_EQ(traces, 1);
}

TEST_P(Views, APlanTakesItsNumbersFromTheOptions) {
  const Kernel kernel = fuse([](const Value& x, const Value& count, const Value& scale) {
    return atan(tile(x, 0, count) * scale);
  });
  const Tensor x = counting({4});
  const CallOptions options = {.vars = {3, 0.0}};
  EXPECT_EQ(kernel.plan({x}, options).outputs[0].shape, Dims{12});
  EXPECT_THAT(kernel.inspect(Stage::graph, {x}, options), testing::HasSubstr("\"var1\" f64"));
  EXPECT_EQ(error_of([&] { kernel.plan({x}); }),
            "fused: a size comes from the number var0, so its value must be given, even to plan a "
            "call");
  kernel.prepare({x}, options);
  const auto compiled = detail::compile_count();
  EXPECT_EQ(kernel({x}, {3, 0.5})[0].shape(), Dims{12});
  EXPECT_EQ(detail::compile_count(), compiled);
  EXPECT_EQ(kernel({x}, {2, 0.5}, options)[0].shape(), Dims{8});
}

TEST_P(Views, BeforeBetweenAndAfterHandWrittenNodes) {
  expect(counting({2, 3}), [](const Value& x) -> std::vector<Worked> {
    const Value gram = ops::matmul(x, transpose(x, 0, 1));  // 14 32, 32 77
    const Value image = unsqueeze(pad(x, 1, 1, 0, 9), 0);   // 9 1 2 3, 9 4 5 6
    const auto pooled = ops::max_pool2d_with_index(image, {1, 2});
    return {{flatten(flip(gram, 1)), "[4] 32 14 77 32"},
            {ops::matmul(slice(gram, 0, {1}), roll(x, 1, 1)), "[1,3] 558 340 449"},
            {cat({gram, x}, 1), "[2,5] 14 32 1 2 3 32 77 4 5 6"},
            {transpose(pooled[0], 1, 2), "[1,2,2] 9 9 3 6"},
            {pick(pooled[1], -1, 1), "[1,2] 3 7"},
            {ops::matmul(squeeze(pooled[0], 0), slice(x, 1, {.step = 2})), "[2,2] 21 45 33 63"}};
  });
}

TEST_P(Views, AWriteInPlaceReadsWhatWasThere) {
  const Kernel shift =
      fuse([](const Value& u) { return with_slice(u, 0, {1}, slice(u, 0, {.stop = -1})); });
  const Tensor u = counting({5});
  shift.into({u}, {u});
  EXPECT_EQ(shown(u), "[5] 1 1 2 3 4");
}

TEST_P(Views, ACatOfHundredsOfParts) {
  constexpr int kParts = 300;
  const Kernel kernel = fuse([](const Value& x) {
    std::vector<Value> parts = chunk(x, 0, kParts);
    std::ranges::reverse(parts);
    return cat(parts, 0) + 1;
  });
  const auto compiled = detail::compile_count();
  const std::vector<float> result = values_of<float>(kernel({counting({2 * kParts})})[0]);
  for (int i = 0; i < 2 * kParts; ++i) ASSERT_EQ(result[i], 2 * (kParts - 1 - i / 2) + i % 2 + 2);
  EXPECT_LE(detail::compile_count() - compiled, 40);
}

// Each box would have a copy of the formula.
TEST_P(Views, ALongFormulaAfterALongCatIsNotCopiedForEachPart) {
  const Kernel kernel = fuse([](const Value& x) {
    std::vector<Value> parts = chunk(x, 0, 60);
    std::ranges::reverse(parts);
    Value y = cat(parts, 0);
    for (int i = 0; i < 1000; ++i) y = y + 1;
    return y;
  });
  const Tensor x = counting({120});
  const std::vector<float> result = values_of<float>(kernel({x})[0]);
  for (int i = 0; i < 120; ++i) ASSERT_EQ(result[i], 2 * (59 - i / 2) + i % 2 + 1001);
  const std::string code = kernel.inspect(Stage::cuda, {x});
  EXPECT_LT(std::ranges::count(code, '+'), 12 * 1000);
}

// Fused whole, the last turn would read 3^40 paths.
TEST_P(Views, ALongChainOfStencils) {
  constexpr int kTurns = 40;
  const Kernel kernel = fuse([](Value u) {
    for (int turn = 0; turn < kTurns; ++turn) u = roll(u, 0, 1) - u + roll(u, 0, -1);
    return u;
  });
  std::vector<uint32_t> u(100);
  for (uint32_t i = 0; i < u.size(); ++i) u[i] = i * i;
  const auto compiled = detail::compile_count();
  const Tensor result = kernel({tensor(u)})[0];
  for (int turn = 0; turn < kTurns; ++turn) {
    const std::vector<uint32_t> old = u;
    for (size_t i = 0; i < u.size(); ++i) u[i] = old[(i + 99) % 100] - old[i] + old[(i + 1) % 100];
  }
  EXPECT_EQ(values_of<uint32_t>(result), u);
  EXPECT_LE(detail::compile_count() - compiled, kTurns);
}

TILEDAG_ON_EACH_DEVICE(Views);

// Each row of the cache is a page, and only the one that is written may be touched.
TEST(ViewsOnTheCpu, AWriteToASliceTouchesOnlyThatSlice) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t width = page / int64_t{sizeof(float)};
  void* memory = mmap(nullptr, 4 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  float* rows = static_cast<float*>(memory);
  const Tensor cache = Tensor::view(rows, {4, width});
  const Kernel by_slice = fuse([](const Value& all, const Value& row, const Value& t) {
    return with_slice(all, 0, {t, t + 1}, row * 2);
  });
  const Kernel by_index = fuse([](const Value& all, const Value& row, const Value& t) {
    return with_pick(all, 0, t, pick(all, 0, t) + row);
  });
  for (const int t : {2, 0, 3}) {
    ASSERT_EQ(mprotect(rows + t * width, page, PROT_READ | PROT_WRITE), 0);
    for (const Kernel& kernel : {by_slice, by_index})
      kernel.into({cache}, {cache, counting({width})}, {t});
    for (int64_t i = 0; i < width; ++i) ASSERT_EQ(rows[t * width + i], 3 * (i + 1));
    ASSERT_EQ(mprotect(rows + t * width, page, PROT_NONE), 0);
  }
  munmap(memory, 4 * page);
}

TEST(ViewsOnTheCpu, AKernelOfNumbersAlone) {
  const Kernel kernel = fuse([](const Value& count) { return arange(count) * 2; });
  EXPECT_EQ(shown(kernel({}, {3})[0]), "[3] 0 2 4");
}

}  // namespace
}  // namespace tiledag::test
