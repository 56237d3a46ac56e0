// What a host program relies on: no allocation when warm, threads, and its float settings.

#include <sys/mman.h>

#include <cfenv>
#include <cmath>
#include <random>
#include <thread>

#include <tiledag/runtime/cache/code_cache.h>
#include <tiledag/tiledag.h>

#include "support/devices.h"

namespace {

thread_local int64_t allocations_of_thread = 0;

}  // namespace

[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations_of_thread;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace tiledag::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr int64_t kEnoughForThreads = 1 << 19;

Tensor filled(int64_t count, float value) { return tensor_of(std::vector(count, value), {count}); }

bool all_are(const Tensor& tensor, float value) {
  const float* first = tensor.data<float>();
  return std::count(first, first + tensor.size(), value) == tensor.size();
}

TEST(WarmCalls, AllocateNothingButTheirOutputs) {
  const Kernel kernel =
      fuse([](const Value& x, const Value& y, const Value& scale) { return x * scale + y; });
  for (const int64_t rows : {int64_t{8}, kEnoughForThreads}) {
    const Tensor x = tensor_of(std::vector<float>(rows * 3), {rows, 3});
    const Tensor y = filled(3, 1);
    kernel.into({x}, {x, y}, {2.0});
    kernel({x, y}, {2.0});
    const int64_t before = allocations_of_thread;
    kernel.into({x}, {x, y}, {3.0});
    EXPECT_EQ(allocations_of_thread - before, 0);
    kernel({x, y}, {3.0});
    EXPECT_EQ(allocations_of_thread - before, 1);  // the vector of results
    EXPECT_TRUE(all_are(x, 4));
  }
}

TEST(WarmCalls, OfOperatorsAllocateNothingEither) {
  const Tensor x = tensor_of(std::vector<float>(24), {8, 3});
  const Tensor y = filled(3, 1);
  const Tensor total = filled(3, 0);
  const auto call_all = [&](double number) {
    ops::add.into(x, x, y, number);
    ops::gelu.into(x, x, "tanh");
    ops::dropout.into(x, x, 1 / number);
    ops::threshold_grad_v2_d.into(x, x, y, number);
    ops::sum.into(total, x, {0});
  };
  call_all(2);
  const int64_t before = allocations_of_thread;
  call_all(3);
  EXPECT_EQ(allocations_of_thread - before, 0);
}

TEST(Threads, ShareOneKernelWhichIsCompiledOnce) {
  const Kernel kernel = fuse([](const Value& x) { return x * x + 11; });
  const int64_t compiles = detail::compile_count();
  std::vector<int> right(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(right.size());
    for (size_t i = 0; i < right.size(); ++i) {
      threads.emplace_back([&, i] {
        const auto value = static_cast<float>(i);
        const Tensor x = filled(kEnoughForThreads / 4, value);
        for (int call = 0; call < 20; ++call)
          right[i] += all_are(kernel({x})[0], value * value + 11) ? 1 : 0;
      });
    }
  }
  EXPECT_THAT(right, Each(20));
  EXPECT_LE(detail::compile_count() - compiles, 1);
}

TEST(Threads, DoNotChangeASum) {
  // While one call has the pool, the others work alone, so these run on different thread counts.
  std::vector<float> values(kEnoughForThreads);
  std::mt19937 engine(1);
  for (float& value : values) value = std::normal_distribution<float>()(engine);
  const Tensor x = tensor_of(values, {1024, kEnoughForThreads / 1024});
  const Kernel kernel =
      fuse([](const Value& a) { return std::tuple(sum(a), sum(a, {0}), sum(a, {1})); });
  const auto sums = [&] {
    std::vector<std::vector<float>> all;
    for (const Tensor& result : kernel({x})) all.push_back(values_of<float>(result));
    return all;
  };
  const auto expected = sums();
  const auto repeat = [&] {
    for (int call = 0; call < 30; ++call) EXPECT_EQ(sums(), expected);
  };
  const std::jthread other(repeat);
  repeat();
}

TEST(FloatSettings, OfTheCallerChangeNoResult) {
  const Kernel kernel = fuse([](const Value& x) { return x + 0x1p-30; });
  const Tensor x = filled(kEnoughForThreads, 1);
  using One = MAKE_CONST(double, 1);
  using Three = MAKE_CONST(double, 3);
  using Third = Bind<Vec::Div<double>, One, Three>;
  const Kernel folded =
      compile<DAGSch<Elems<Bind<Vec::CopyOut<double>, Placeholder::Out0<double>, Third>>>>();
  std::fesetround(FE_UPWARD);
  const Tensor y = kernel({x})[0];
  const Tensor small = kernel({filled(1, 1)})[0];
  const Tensor third = folded({})[0];
  const int mode_after = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(all_are(y, 1));
  EXPECT_TRUE(all_are(small, 1));
  EXPECT_EQ(*third.data<double>(), 0x1.5555555555555p-2);
  EXPECT_EQ(mode_after, FE_UPWARD);
}

TEST(LargeTensors, ReachElementsMoreThanTwoGibibytesApart) {
  constexpr int64_t kDistance = (int64_t{1} << 31) + 8;
  void* mapping = mmap(nullptr, kDistance + 1, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(mapping, MAP_FAILED);
  auto* bytes = static_cast<int8_t*>(mapping);
  bytes[0] = 3;
  bytes[kDistance] = 4;
  const Kernel twice = fuse([](const Value& x) { return x + x; });
  EXPECT_THAT(values_of<int8_t>(twice({Tensor::view(bytes, {2}, {kDistance})})[0]),
              ElementsAre(6, 8));
  munmap(mapping, kDistance + 1);
}

TEST(LargeTensors, HaveMoreThanTwoToTheThirtyTwoElements) {
  const std::vector<uint8_t> ones(1 << 16, 1);
  const Tensor x = Tensor::view(ones.data(), {(1 << 16) + 1, 1 << 16}, {0, 1});
  EXPECT_THAT(values_of<int64_t>(fuse([](const Value& a) { return sum(a); })({x})[0]),
              ElementsAre((int64_t{1} << 32) + (1 << 16)));
}

TEST(LongSums, LoseAtMostTwoBits) {
  constexpr int64_t kCount = 1 << 22;
  const Tensor tenths = filled(kCount, 0.1f);
  const double exact = static_cast<double>(0.1f) * kCount;
  const Kernel whole = fuse([](const Value& x) { return sum(x); });
  const Kernel columns = fuse([](const Value& x) { return sum(x, {0}); });
  EXPECT_NEAR(values_of<float>(whole({tenths})[0])[0], exact, exact * 0x1p-22);
  EXPECT_THAT(values_of<float>(columns({Tensor::view(tenths.data<float>(), {kCount / 16, 16})})[0]),
              Each(testing::FloatNear(exact / 16, exact / 16 * 0x1p-22)));
  const std::vector<double> wide(kCount, 0.1);
  EXPECT_NEAR(values_of<double>(whole({Tensor::view(wide.data(), {kCount})})[0])[0], 0.1 * kCount,
              0.1 * kCount * 0x1p-51);
}

}  // namespace
}  // namespace tiledag::test
