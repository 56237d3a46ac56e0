// What is past a limit is refused at once, and what is just inside works.

#include <fmt/core.h>
#include <sys/resource.h>

#include <ctime>
#include <random>

#include <tiledag/dag/text/graph_text.h>
#include <tiledag/tiledag.h>

#include "support/devices.h"
#include "support/scratch_folder.h"

namespace tiledag::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr size_t kFileLimit = 16 << 20;
#ifdef NDEBUG
constexpr double kMostSeconds = 1;
#else
constexpr double kMostSeconds = 10;  // the library is not optimised
#endif

/// Runs in a new process, with an address space of 1 GB and a second of CPU time.
void expect_refused(const std::string& reason, const std::function<void()>& attempt) {
#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  GTEST_SKIP() << "a sanitizer needs terabytes of address space";
#endif
#endif
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto capped = [&] {
    const rlimit cap = {1'000'000'000, 1'000'000'000};
    if (setrlimit(RLIMIT_AS, &cap) != 0) std::_Exit(2);
    const std::clock_t start = std::clock();
    const std::string message = error_of(attempt);
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    fmt::print(stderr, "{} ({:.3f} s)\n", message, seconds);
    std::_Exit(seconds < kMostSeconds ? 0 : 1);
  };
  EXPECT_EXIT(capped(), testing::ExitedWithCode(0), HasSubstr(reason));
}

Tensor repeated_one(const Dims& shape) {
  static const float one = 1;
  return Tensor::view(&one, shape, detail::filled_dims(shape.size(), 0));
}

Kernel sum_kernel() {
  return fuse([](const Value& a, const Value& b) { return a + b; });
}

/// A sum, which no pass can shorten.
Kernel chain_of(int nodes) {
  return fuse([nodes](const Value& x) {
    Value total = x;
    for (int i = 1; i < nodes; ++i) total = total + x;
    return total;
  });
}

Kernel with_outputs(int count) {
  return fuse([count](const Value& x) { return std::vector<Value>(count, -x); });
}

/// The sum of an input and some Vars. `filler` follows the Vars' lines.
std::string sum_of_vars(int count, const std::string& filler = "") {
  std::string text = "tiledag 1\ngraph \"sum\"\ninput 0 \"x\" f32\n%0: f32 = input 0\n";
  for (int i = 0; i < count; ++i) {
    text += fmt::format("var {0} \"v\" f32\n%v{0}: f32 = var {0}\n%{1}: f32 = add %{0}, %v{0}\n", i,
                        i + 1);
  }
  return text + filler + fmt::format("output 0 \"y\" %{}\nend\n", count);
}

Kernel parsed(const std::string& text) {
  return Kernel(Graph(detail::parse_graph(text, "op.tdg")));
}

TEST(PastALimit, Rank) {
  expect_refused("at most 16 axes", [] { Tensor::empty(std::vector<int>(17, 1), DType::f32); });
  expect_refused("at most 16 axes", [] {
    parsed(
        "tiledag 1\ngraph \"g\"\ninput 0 \"x\" f32\n%0: f32 = input 0\n"
        "%1: f32 = unsqueeze %0 [0]\noutput 0 \"y\" %1\nend")(
        {repeated_one(detail::filled_dims(16, 1))});
  });
}

TEST(PastALimit, Operands) {
  expect_refused("at most 64 tensor operands", [] { with_outputs(64)({repeated_one({})}); });
  expect_refused("at most 64 tensor operands",
                 [] { sum_kernel()(std::vector(100'000, repeated_one({}))); });
}

TEST(PastALimit, Vars) {
  expect_refused("at most 256 vars", [] { parsed(sum_of_vars(257)); });
}

TEST(PastALimit, Nodes) {
  expect_refused("at most 20000 nodes", [] { chain_of(20'001)({repeated_one({})}); });
  expect_refused("at most 20000 nodes", [] { chain_of(2'000'000'000)({repeated_one({})}); });
}

TEST(PastALimit, NameLength) {
  expect_refused("a name has at most 16384 bytes", [] {
    fuse([](const Value& x) { return x; }, {.name = std::string(16'385, 'x')})({repeated_one({})});
  });
}

TEST(PastALimit, FileSize) {
  expect_refused("limit of 16777216 bytes", [] { Graph::load("/dev/zero"); });
}

TEST(PastALimit, Sizes) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  expect_refused("count overflows", [] { Tensor::empty({kHuge, kHuge}, DType::u8); });
  expect_refused("size in bytes overflows", [] { Tensor::empty({kHuge << 30}, DType::f32); });
  expect_refused("an offset overflows", [] { TensorSpec(DType::f32, {kHuge}, {kHuge}); });
  expect_refused("at most 2^48 elements", [] {
    fuse([](const Value& x) { return ops::sum(x); })({repeated_one({(kHuge << 16) + 1})});
  });
  expect_refused("spans at most 2^48 elements", [] {
    const TensorSpec sparse(DType::f32, {2}, {kHuge << 16});
    sum_kernel().plan({sparse, sparse});
  });
  expect_refused("count overflows",
                 [] { sum_kernel()({repeated_one({kHuge, 1}), repeated_one({kHuge})}); });
}

TEST(PastALimit, Memory) {
  expect_refused("out of memory", [] { Tensor::empty({1'000'000'000}, DType::u8); });
  expect_refused("out of memory",
                 [] { sum_kernel()({repeated_one({20'000, 1}), repeated_one({20'000})}); });
}

TEST(PastALimit, OverlapSearch) {
  expect_refused("may overlap", [] {
    // Whether two subsets of such strides have one sum takes a long search. Nothing is written.
    std::mt19937_64 random;
    Dims strides;
    for (int axis = 0; axis < 16; ++axis)
      strides.push_back((int64_t{1} << 40) + static_cast<int64_t>(random() >> 27));
    float first = 0;
    const Tensor out = Tensor::view(&first, detail::filled_dims(16, 2), strides);
    sum_kernel().into({out}, {repeated_one(out.shape()), repeated_one({})});
  });
}

class AtALimit : public OnEachDevice {};
TILEDAG_ON_EACH_DEVICE(AtALimit);

TEST_P(AtALimit, Rank) {
  const Dims odd = {2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1};
  const Dims even = {1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2};
  const std::vector<float> twos(256, 2);
  const Tensor y = sum_kernel()({tensor(twos, odd), tensor(twos, even)})[0];
  EXPECT_EQ(values_of<float>(y), std::vector<float>(1 << 16, 4));
}

TEST_P(AtALimit, Operands) {
  const std::vector<Tensor> outputs = with_outputs(63)({tensor<float>({2})});
  ASSERT_EQ(outputs.size(), 63);
  for (const Tensor& y : outputs) EXPECT_THAT(values_of<float>(y), ElementsAre(-2));
}

TEST_P(AtALimit, Vars) {
  const Tensor y = parsed(sum_of_vars(256))({tensor<float>({1})}, std::vector<Scalar>(256, 2))[0];
  EXPECT_THAT(values_of<float>(y), ElementsAre(513));
}

TEST(AtTheNodeLimit, TheDeepestChainRuns) {
  EXPECT_THAT(values_of<float>(chain_of(20'000)({repeated_one({})})[0]), ElementsAre(20'000));
}

// A parser that was quadratic in any of these would take hours.
TEST(AtTheFileLimit, AnyFillingLoads) {
  const ScratchFolder folder;
  const size_t room = kFileLimit - sum_of_vars(1).size();
  for (const std::string_view unit : {" ", "\r", "#\n", "rule within 0 2 \"is small\"\n"}) {
    std::string filler;
    while (filler.size() + unit.size() <= room) filler += unit;
    filler.resize(room, ' ');
    const Kernel kernel(Graph::load(folder.write("full.tdg", sum_of_vars(1, filler))));
    EXPECT_THAT(values_of<float>(kernel({repeated_one({})}, {2})[0]), ElementsAre(3)) << unit;
  }
}

}  // namespace
}  // namespace tiledag::test
