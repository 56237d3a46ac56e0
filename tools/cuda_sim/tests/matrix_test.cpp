// The matrix instructions, against CuTe: NVIDIA's own wrappers issue them, and its own traits say
// which lane holds which element.
#include <bit>
#include <cmath>
#include <random>

#include "tests/harness.h"

namespace cuda_sim {
namespace {

constexpr const char* kCuteKernels = R"(
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
using namespace cute;

// A layout takes (lane, value) to an index, in which M varies fastest (for B, N does).
template <class Layout, class T, class Register, int kCount>
__device__ void scatter(const float* from, Register (&registers)[kCount]) {
  T values[sizeof registers / sizeof(T)];
  for (int i = 0; i < sizeof registers / sizeof(T); ++i) values[i] = T(from[Layout{}(threadIdx.x, i)]);
  memcpy(registers, values, sizeof registers);
}

template <class Op>
__device__ void multiply(const float* a, const float* b, float* c) {
  using Traits = MMA_Traits<Op>;
  typename Op::ARegisters x;
  typename Op::BRegisters y;
  float z[4], d[4];
  scatter<typename Traits::ALayout, typename Traits::ValTypeA>(a, x);
  scatter<typename Traits::BLayout, typename Traits::ValTypeB>(b, y);
  scatter<typename Traits::CLayout, float>(c, z);
  if constexpr (sizeof y == 4) {
    Op::fma(d[0], d[1], d[2], d[3], x[0], x[1], y[0], z[0], z[1], z[2], z[3]);
  } else {
    Op::fma(d[0], d[1], d[2], d[3], x[0], x[1], x[2], x[3], y[0], y[1], z[0], z[1], z[2], z[3]);
  }
  for (int i = 0; i < 4; ++i) c[typename Traits::CLayout{}(threadIdx.x, i)] = d[i];
}
#define PRODUCT(Op) KERNEL Op##_(const float* a, const float* b, float* c) { multiply<Op>(a, b, c); }
PRODUCT(SM75_16x8x8_F32F16F16F32_TN)
PRODUCT(SM80_16x8x8_F32BF16BF16F32_TN)
PRODUCT(SM80_16x8x8_F32TF32TF32F32_TN)
PRODUCT(SM80_16x8x16_F32F16F16F32_TN)
PRODUCT(SM80_16x8x16_F32BF16BF16F32_TN)

// Each element holds its own place in the source layout; the rows lie in a shuffled order.
template <class Op>
__device__ void load_matrix(int* got, int* wanted) {
  using Traits = Copy_Traits<Op>;
  __shared__ alignas(16) uint16_t rows[32][8];
  uint16_t* row = rows[threadIdx.x * 5 % 32];
  for (int i = 0; i < 8; ++i) row[i] = typename Traits::SrcLayout{}(threadIdx.x, 16 * i) / 16;
  __syncwarp();
  typename Op::DRegisters d;
  const auto& source = *reinterpret_cast<const uint128_t*>(row);
  if constexpr (sizeof d == 4) Op::copy(source, d[0]);
  if constexpr (sizeof d == 8) Op::copy(source, d[0], d[1]);
  if constexpr (sizeof d == 16) Op::copy(source, d[0], d[1], d[2], d[3]);
  for (int i = 0; i < sizeof d / 2; ++i) {
    got[8 * threadIdx.x + i] = d[i / 2] >> i % 2 * 16 & 0xFFFF;
    wanted[8 * threadIdx.x + i] = typename Traits::DstLayout{}(threadIdx.x, 16 * i) / 16;
  }
}
#define LOAD(Op) KERNEL Op##_(int* got, int* wanted) { load_matrix<Op>(got, wanted); }
LOAD(SM75_U32x1_LDSM_N) LOAD(SM75_U32x2_LDSM_N) LOAD(SM75_U32x4_LDSM_N)
LOAD(SM75_U16x2_LDSM_T) LOAD(SM75_U16x4_LDSM_T) LOAD(SM75_U16x8_LDSM_T)
)";

class Cute : public Simulator {
 protected:
  void SetUp() override {
    if (*CUTE_INCLUDE_DIR == '\0') GTEST_SKIP() << "no CuTe: run scripts/install-deps test";
    Simulator::SetUp();
  }

  static CUfunction kernel(const std::string& operation) {
    static const std::string ptx =
        compile(kCuteKernels, 80, {"-I" CUTE_INCLUDE_DIR, "-default-device"});
    return function(load(ptx), (operation + "_").c_str());
  }
};

TEST_F(Cute, AgreesOnEveryFragmentOfAProduct) {
  std::mt19937 random(1);
  const auto small_integers = [&](int count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random() % 255) - 127;
    return values;
  };
  for (const auto& [operation, depth] : {std::pair{"SM75_16x8x8_F32F16F16F32_TN", 8},
                                         {"SM80_16x8x8_F32BF16BF16F32_TN", 8},
                                         {"SM80_16x8x8_F32TF32TF32F32_TN", 8},
                                         {"SM80_16x8x16_F32F16F16F32_TN", 16},
                                         {"SM80_16x8x16_F32BF16BF16F32_TN", 16}}) {
    const std::vector<float> a = small_integers(16 * depth), b = small_integers(8 * depth);
    std::vector<float> c = small_integers(16 * 8);
    const Buffer<float> x(a), y(b), z(c);
    ASSERT_OK(run(kernel(operation), {1, 32}, x.address, y.address, z.address));
    for (int i = 0; i < 16 * 8; ++i) {
      for (int k = 0; k < depth; ++k) c[i] += a[i % 16 + 16 * k] * b[i / 16 + 8 * k];
    }
    EXPECT_EQ(z.read(), c) << operation;
    EXPECT_EQ(counters().matrix_instructions, 1);
  }
}

TEST_F(Cute, AgreesOnEveryFragmentOfALoad) {
  for (const char* operation : {"SM75_U32x1_LDSM_N", "SM75_U32x2_LDSM_N", "SM75_U32x4_LDSM_N",
                                "SM75_U16x2_LDSM_T", "SM75_U16x4_LDSM_T", "SM75_U16x8_LDSM_T"}) {
    const Buffer<int> got(256, -1), wanted(256, -1);
    ASSERT_OK(run(kernel(operation), {1, 32}, got.address, wanted.address));
    EXPECT_EQ(got.read(), wanted.read()) << operation;
    EXPECT_THAT(got.read(), testing::Contains(63)) << operation;
  }
}

class Matrix : public Simulator {
 protected:
  static std::string mma(const std::string& type) {
    return "mma.sync.aligned.m16n8k" + std::string(type == "tf32" ? "8" : "16") + ".row.col.f32." +
           type + "." + type +
           ".f32 {%r4, %r5, %r6, %r7}, {%r0, %r0, %r0, %r0}, {%r1, %r1}, {%r2, %r2, %r2, %r2};";
  }

  // Every register of A is `a`, and so for B and C.
  static float product(const std::string& type, uint32_t a, uint32_t b, float c) {
    const Buffer<float> result(1);
    const std::string body = "mov.b32 %r0, " + std::to_string(a) + "; mov.b32 %r1, " +
                             std::to_string(b) + "; mov.b32 %r2, " +
                             std::to_string(std::bit_cast<uint32_t>(c)) + ";" + mma(type) +
                             "st.global.b32 [%p], %r4;";
    EXPECT_OK(run(function(load(ptx_with_body(body))), {1, 32}, result.address));
    return result.read()[0];
  }

  static uint64_t conflicts(int row_bytes) {
    const std::string body = "mov.u32 %r0, dynamic; mad.lo.u32 %r0, %t, " +
                             std::to_string(row_bytes) +
                             ", %r0; st.shared.v2.b64 [%r0], {%p, %p}; bar.sync 0;";
    EXPECT_OK(run(function(load(ptx_with_body(body))), {1, 32, 8192}, CUdeviceptr{}));
    const uint64_t of_stores = counters().shared_bank_conflicts;
    const std::string load_two = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r0];";
    EXPECT_OK(run(function(load(ptx_with_body(body + load_two))), {1, 32, 8192}, CUdeviceptr{}));
    return counters().shared_bank_conflicts - of_stores;
  }
};

TEST_F(Matrix, ProductsAreExactAndTheirSumIsTruncated) {
  EXPECT_EQ(product("f16", 0x0001, 0x8001, 0), -8 * 0x1p-48F);
  EXPECT_EQ(product("f16", 0xFC00, 0x3C00, 0), -INFINITY);
  EXPECT_TRUE(std::isnan(product("f16", 0x7C00, 0, 0)));
  EXPECT_EQ(product("bf16", 0x3F80, 0x3240, 1), 1);  // 1 + 0.75 ULP
  EXPECT_EQ(product("tf32", 0x3F80'3FFF, 0x3F80'0000, 0), 8 + 0x1p-7F);
}

TEST_F(Matrix, NeedsAWholeWarpAndANewEnoughTarget) {
  EXPECT_EQ(run(function(load(ptx_with_body(mma("f16")))), {1, 31}, CUdeviceptr{}),
            CUDA_ERROR_ILLEGAL_INSTRUCTION);
  EXPECT_THAT(tiledag_sim_last_fault(), HasSubstr("needs the whole warp"));
  tiledag_sim_reset();
  EXPECT_THROW(load(ptx_with_body(mma("bf16"), 75)), std::runtime_error);
  EXPECT_THAT(tiledag_sim_last_fault(), HasSubstr("needs sm_80"));
}

TEST_F(Matrix, EachTileOfALoadIsOnePassOverTheBanks) {
  EXPECT_EQ(conflicts(16), 0);
  EXPECT_EQ(conflicts(128), 14);
  EXPECT_EQ(conflicts(144), 0);
}

}  // namespace
}  // namespace cuda_sim
