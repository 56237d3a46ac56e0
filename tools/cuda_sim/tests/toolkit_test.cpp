// Kernels that we did not write: CUB, the toolkit's narrow floats, and libdevice.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/harness.h"

namespace cuda_sim {
namespace {

using Toolkit = Simulator;

// Before NVRTC 12.8 there is no Blackwell target, which has a compiler of its own.
int newest_arch() { return nvrtc_version() >= 1208 ? 120 : 90; }

TEST_F(Toolkit, CubSortsScansAndReduces) {
  CUmodule module = load(compile(R"(
    #include <cub/block/block_radix_sort.cuh>
    #include <cub/block/block_reduce.cuh>
    #include <cub/block/block_scan.cuh>
    KERNEL sort(int (*data)[4]) {
      using Sort = cub::BlockRadixSort<int, 128, 4>;
      __shared__ Sort::TempStorage storage;
      Sort(storage).Sort(data[threadIdx.x]);
    }
    template <cub::BlockScanAlgorithm kAlgorithm>
    __device__ void scan(int (*data)[4]) {
      using Scan = cub::BlockScan<int, 128, kAlgorithm>;
      __shared__ typename Scan::TempStorage storage;
      Scan(storage).InclusiveSum(data[threadIdx.x], data[threadIdx.x]);
    }
    KERNEL raking_scan(int (*data)[4]) { scan<cub::BLOCK_SCAN_RAKING>(data); }
    KERNEL warp_scan(int (*data)[4]) { scan<cub::BLOCK_SCAN_WARP_SCANS>(data); }
    KERNEL sum(const int* data, int count, double* total) {
      using Reduce = cub::BlockReduce<double, 100>;
      __shared__ Reduce::TempStorage storage;
      double result = Reduce(storage).Sum(data[threadIdx.x], count);
      if (threadIdx.x == 0) *total = result;
    })",
                                 80));
  std::mt19937 random(1);
  std::vector<int> values(512), expected(512);
  for (int& value : values) value = static_cast<int>(random() % 2000000) - 1000000;

  const Buffer sorted(values);
  ASSERT_OK(run(function(module, "sort"), {1, 128}, sorted.address));
  std::partial_sort_copy(values.begin(), values.end(), expected.begin(), expected.end());
  EXPECT_EQ(sorted.read(), expected);

  std::partial_sum(values.begin(), values.end(), expected.begin());
  for (const char* name : {"raking_scan", "warp_scan"}) {
    const Buffer scanned(values);
    ASSERT_OK(run(function(module, name), {1, 128}, scanned.address));
    EXPECT_EQ(scanned.read(), expected) << name;
  }

  const Buffer terms(values);
  const Buffer<double> total(1);
  ASSERT_OK(run(function(module, "sum"), {1, 100}, terms.address, 77, total.address));
  EXPECT_THAT(total.read(), ElementsAre(expected[76]));
}

// X(result's bits, for a float x and the halves or bfloat16s made from it and from y). The headers
// compute these in software on the host and on old GPUs, and by instructions on new ones.
#define NARROW_FLOAT_CASES(X)                                                 \
  X(__half_raw(__float2half_rn(x)).x)                                         \
  X(__half_raw(__float2half_rz(x)).x)                                         \
  X(__half_raw(__float2half_rd(x)).x)                                         \
  X(__half_raw(__float2half_ru(x)).x)                                         \
  X(__half_raw(__double2half(x * 1.000000001)).x)                             \
  X(__half_raw(__int2half_rd(static_cast<int>(y * 99))).x)                    \
  X(__half2int_rz(__float2half(x)))                                           \
  X(__half_raw(__hadd(__float2half(x), __float2half(y))).x)                   \
  X(__half_raw(__hmul(__float2half(x), __float2half(y))).x)                   \
  X(__half_raw(__hmax(__float2half(x), __float2half(y))).x)                   \
  X(__half2_raw(__hsub2(__floats2half2_rn(x, y), __floats2half2_rn(y, x))).y) \
  X(__hlt(__float2half(x), __float2half(y)))                                  \
  X(__nv_bfloat16_raw(__float2bfloat16_rn(x)).x)                              \
  X(__nv_bfloat16_raw(__float2bfloat16_rz(x)).x)                              \
  X(__nv_bfloat16_raw(__float2bfloat16_ru(x)).x)                              \
  X(__nv_bfloat16_raw(__double2bfloat16(x * 1.000000001)).x)                  \
  X(__nv_bfloat16_raw(__hadd(__float2bfloat16(x), __float2bfloat16(y))).x)    \
  X(__nv_bfloat16_raw(__hmul(__float2bfloat16(x), __float2bfloat16(y))).x)    \
  X(__nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3))                      \
  X(__nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E5M2))                      \
  X(__nv_cvt_fp8_to_halfraw(static_cast<int>(y * 99) & 0xFE, __NV_E4M3).x)

TEST_F(Toolkit, NarrowFloatsAgreeWithTheHeadersHostCode) {
#define AS_TEXT(expression) #expression,
  const std::vector<std::string> cases{NARROW_FLOAT_CASES(AS_TEXT)};
  std::string source = R"(
    #include <cuda_fp8.h>
    KERNEL k(const float* xs, const float* ys, int* out) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      float x = xs[i], y = ys[i];
      out += i * )" + std::to_string(cases.size()) +
                       ";\n";
  for (const std::string& expression : cases) source += "*out++ = " + expression + ";\n";

  // Every sign and exponent, with ties and their neighbours below.
  std::vector<float> xs, ys;
  std::vector<int> expected;
  std::mt19937 random(2);
  for (uint32_t i = 0; i < 16384; ++i) {
    const uint32_t low[] = {
        0, 1, 0x1000, 0x8000, 0x18000, 0x3FFFF, static_cast<uint32_t>(random() >> 14)};
    const auto x = std::bit_cast<float>(i << 18 | low[random() % 7]);
    const float y = std::uniform_real_distribution<float>(-900, 900)(random);
    xs.push_back(x);
    ys.push_back(y);
#define ON_HOST(expression) expected.push_back(expression);
    NARROW_FLOAT_CASES(ON_HOST)
  }
  const Buffer device_xs(xs), device_ys(ys);
  for (const int arch : {75, 90, newest_arch()}) {
    const Buffer<int> out(expected.size());
    ASSERT_OK(run(function(load(compile(source + "}", arch))), {64, 256}, device_xs.address,
                  device_ys.address, out.address));
    const std::vector<int> actual = out.read();
    for (size_t i = 0; i < actual.size(); ++i) {
      const size_t at = i / cases.size();
      if (actual[i] == expected[i]) continue;
      FAIL() << cases[i % cases.size()] << " on sm_" << arch << " of " << xs[at] << ", " << ys[at]
             << " is " << actual[i] << ", not " << expected[i];
    }
  }
}

// X(an expression in a and b, of an integer type T that is W bits wide, and their unsigned forms)
// clang-format off
#define INTEGER_CASES(X)                                                                \
  X(u + v) X(u - v) X(u * v) X(a / T(b | 2)) X(a % T(b | 2)) X(a / 7) X(a % 10)         \
  X(u << v % W) X(a >> v % W) X(u << v % W | u >> (W - v % W) % W)                      \
  X(a < b ? a : b) X(a > b ? u - v : v - u) X((a & ~b) ^ (a >> 3 & 0x1F))               \
  X(static_cast<signed char>(a >> 4)) X((u & 0xFF00FF00) >> 8 | (v & 0x00FF00FF) << 8)  \
  X(static_cast<float>(a) < static_cast<double>(a)) X(static_cast<T>(static_cast<float>(a) / 3))
// clang-format on

template <class T>
void check_integers(const std::string& type) {
  const std::vector<std::string> cases{INTEGER_CASES(AS_TEXT)};
  constexpr int W = 8 * sizeof(T);
  std::string source = "using T = " + type + R"(;
    KERNEL k(const T* in, T* out) {
      constexpr int W = 8 * sizeof(T);
      T a = in[2 * threadIdx.x], b = in[2 * threadIdx.x + 1];
      unsigned long long u = a, v = b;
      out += threadIdx.x * )" +
                       std::to_string(cases.size()) + ";";
  for (const std::string& expression : cases) source += "*out++ = " + expression + ";";
  std::vector<T> in, expected;
  std::mt19937_64 random(4);
  const auto draw = [&] {
    const auto bits = static_cast<int64_t>(random());
    return static_cast<T>(bits >> random() % 64);
  };
  for (int i = 0; i < 500; ++i) {
    const T a = draw(), b = draw();
    // NOLINTNEXTLINE(bugprone-signed-char-misuse)
    const auto u = static_cast<uint64_t>(a), v = static_cast<uint64_t>(b);
    in.insert(in.end(), {a, b});
    INTEGER_CASES(ON_HOST)
  }
  const Buffer device_in(in);
  for (const int arch : {75, newest_arch()}) {
    const Buffer<T> out(expected.size());
    ASSERT_OK(
        run(function(load(compile(source + "}", arch))), {1, 500}, device_in.address, out.address));
    EXPECT_EQ(out.read(), expected) << type << " on sm_" << arch;
  }
}

TEST_F(Toolkit, IntegersOfEveryWidthAgreeWithTheHost) {
  check_integers<int8_t>("signed char");
  check_integers<uint8_t>("unsigned char");
  check_integers<int16_t>("short");
  check_integers<uint16_t>("unsigned short");
  check_integers<int32_t>("int");
  check_integers<uint32_t>("unsigned");
  check_integers<int64_t>("long long");
  check_integers<uint64_t>("unsigned long long");
}

struct MathFunction {
  const char* call;
  long double (*reference)(long double x, long double y);
  double ulps;  // the CUDA programming guide's bound, for the worse of f32 and f64
};

#define MATH(call, ulps)                                                                 \
  MathFunction {                                                                         \
    #call, [](long double x, [[maybe_unused]] long double y) { return std::call; }, ulps \
  }

long double inverse_erf(long double x, long double /*y*/) {
  if (!(std::abs(x) < 1)) return std::abs(x) == 1 ? x * HUGE_VALL : NAN;
  long double root = 0;
  for (int step = 0; step < 60; ++step) {
    root -= (std::erf(root) - x) * std::exp(root * root) / M_2_SQRTPIl;
  }
  return root;
}

template <class T>
void check_libdevice(const std::string& type, int arch) {
  const MathFunction functions[] = {MATH(exp(x), 2),
                                    MATH(exp2(x), 2),
                                    MATH(expm1(x), 1),
                                    MATH(log(x), 1),
                                    MATH(log2(x), 1),
                                    MATH(log10(x), 2),
                                    MATH(log1p(x), 1),
                                    MATH(sin(x), 2),
                                    MATH(cos(x), 2),
                                    MATH(tan(x), 4),
                                    MATH(asin(x), 2),
                                    MATH(acos(x), 2),
                                    MATH(atan(x), 2),
                                    MATH(atan2(x, y), 3),
                                    MATH(sinh(x), 3),
                                    MATH(cosh(x), 2),
                                    MATH(tanh(x), 2),
                                    MATH(asinh(x), 3),
                                    MATH(acosh(x), 4),
                                    MATH(atanh(x), 3),
                                    MATH(pow(x, y), 4),
                                    MATH(fmod(x, y), 0),
                                    MATH(cbrt(x), 1),
                                    MATH(hypot(x, y), 3),
                                    MATH(erf(x), 2),
                                    MATH(erfc(x), 5),
                                    MATH(sqrt(x), 0),
                                    MATH(round(x), 0),
                                    MATH(tgamma(x), 10),
                                    MATH(remainder(x, y), 0),
                                    {"erfinv(x)", inverse_erf, 5}};
  constexpr size_t kCount = 512;
  std::string source = "using T = " + type + R"(;
    KERNEL k(const T* xs, const T* ys, T* out) {
      T x = xs[threadIdx.x], y = ys[threadIdx.x];
      out += threadIdx.x;)";
  for (const MathFunction& f : functions)
    source += std::string("*out = ") + f.call + "; out += blockDim.x;\n";

  using Limits = std::numeric_limits<T>;
  std::vector<T> xs{0,
                    -T{0},
                    1,
                    -1,
                    Limits::infinity(),
                    Limits::quiet_NaN(),
                    Limits::denorm_min(),
                    Limits::max()};
  std::vector<T> ys(kCount);
  std::mt19937 random(3);
  std::uniform_real_distribution<T> unit(-1, 1);
  for (T& y : ys) y = 8 * unit(random);
  while (xs.size() < kCount) {
    const int reach = xs.size() % 2 == 0 ? 6 : Limits::max_exponent;
    const auto exponent = static_cast<int>(reach * unit(random));
    xs.push_back(std::ldexp(unit(random), exponent));
  }
  const Buffer device_xs(xs), device_ys(ys);
  const Buffer<T> out(kCount * std::size(functions));
  ASSERT_OK(run(function(load(compile(source + "}", arch))), {1, kCount}, device_xs.address,
                device_ys.address, out.address));
  const std::vector<T> actual = out.read();
  for (size_t i = 0; i < actual.size(); ++i) {
    const MathFunction& f = functions[i / kCount];
    const long double exact = f.reference(xs[i % kCount], ys[i % kCount]);
    if (actual[i] == static_cast<T>(exact) || (std::isnan(actual[i]) && std::isnan(exact)))
      continue;
    const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
    const long double ulp = std::ldexp(static_cast<long double>(Limits::epsilon()), exponent);
    // Infinity stands one ULP above the largest number.
    const long double value = std::isinf(actual[i])
                                  ? std::ldexp(std::copysign(1.0L, actual[i]), Limits::max_exponent)
                                  : actual[i];
    // The bounds count from the correctly rounded result, which is itself up to half an ULP off.
    EXPECT_LE(std::abs(value - exact) / ulp, f.ulps + 0.5)
        << f.call << " of " << xs[i % kCount] << ", " << ys[i % kCount] << " on sm_" << arch;
  }
}

TEST_F(Toolkit, LibdeviceDoublesAreWithinTheirPublishedError) {
  check_libdevice<double>("double", 75);
  check_libdevice<double>("double", newest_arch());
}

TEST_F(Toolkit, LibdeviceFloatsAreWithinTheirPublishedError) {
  tiledag_sim_round_approximations(1);
  check_libdevice<float>("float", 90);
  tiledag_sim_round_approximations(0);
}

}  // namespace
}  // namespace cuda_sim
