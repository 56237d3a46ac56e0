// The corners of single instructions, with values worked out from the PTX ISA.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "tests/harness.h"

namespace cuda_sim {
namespace {

struct Example {
  const char* code;  // leaves its result in %h0, %r0, %d0 or %q0
  uint64_t expected;
};

class Instructions : public Simulator {
 protected:
  static void check(std::initializer_list<Example> examples) {
    for (const auto& [text, expected] : examples) {
      const std::string code = text;
      const auto uses = [&](const char* name) { return code.find(name) != std::string::npos; };
      const char* store = uses("%d0")   ? "; st.b64 [%p], %d0;"
                          : uses("%r0") ? "; st.b32 [%p], %r0;"
                          : uses("%h0") ? "; st.b16 [%p], %h0;"
                                        : "; selp.b32 %r0, 1, 0, %q0; st.b32 [%p], %r0;";
      const Buffer<uint64_t> result(1, 0);
      EXPECT_OK(run(function(load(ptx_with_body(code + store, 100))), {}, result.address));
      EXPECT_EQ(result.read()[0], expected) << code << " gave " << std::hex << result.read()[0];
    }
  }

  static CUresult try_load(const std::string& body, int arch) {
    CUmodule module = nullptr;
    return cuModuleLoadData(&module, ptx_with_body(body, arch).c_str());
  }
};

TEST_F(Instructions, ApproximationsErrByAllThatTheIsaAllows) {
  struct Approximation {
    const char* instruction;
    double (*exact)(double);
    double bound;  // as an absolute error, over these arguments
    double first, last;
  };
  const Approximation approximations[] = {
      {"ex2.approx.ftz.f32", [](double x) { return std::exp2(x); }, 2.5 * 0x1p-23, 0.01, 0.99},
      {"rcp.approx.ftz.f32", [](double x) { return 1 / x; }, 1.5 * 0x1p-23, 0.51, 0.99},
      {"sqrt.approx.f32", [](double x) { return std::sqrt(x); }, 2 * 0x1p-23, 3.9, 3.99},
      {"rsqrt.approx.f32", [](double x) { return 1 / std::sqrt(x); }, std::exp2(-21.9), 0.251,
       0.255},
      {"lg2.approx.f32", [](double x) { return std::log2(x); }, 0x1p-22, 0.6, 1.9},
      {"sin.approx.f32", [](double x) { return std::sin(x); }, std::exp2(-20.5), 0.1, 6},
      {"cos.approx.f32", [](double x) { return std::cos(x); }, std::exp2(-14.7), 7, 300},
      {"tanh.approx.f32", [](double x) { return std::tanh(x); }, 0x1p-11, 2, 3}};
  constexpr unsigned kCount = 256;
  for (const auto& [instruction, exact, bound, first, last] : approximations) {
    std::vector<float> x(kCount);
    for (unsigned i = 0; i < kCount; ++i)
      x[i] = static_cast<float>(first + (last - first) * i / kCount);
    const Buffer values(x);
    const std::string body = std::string("mad.wide.u32 %d0, %t, 4, %p; ld.b32 %r0, [%d0]; ") +
                             instruction + " %r0, %r0; st.b32 [%d0], %r0;";
    ASSERT_OK(run(function(load(ptx_with_body(body))), {1, kCount}, values.address));
    std::vector<double> errors;
    for (const float y : values.read()) errors.push_back((y - exact(x[errors.size()])) / bound);
    EXPECT_THAT(std::ranges::max(errors), testing::DoubleNear(0.95, 0.05)) << instruction;
    EXPECT_THAT(std::ranges::min(errors), testing::DoubleNear(-0.95, 0.05)) << instruction;
  }
  check({{"ex2.approx.f32 %r0, 0f00000000", 0x3f800000}, {"rcp.approx.f32 %r0, 0f7f800000", 0}});
}

TEST_F(Instructions, IntegersWrapSaturateAndCarry) {
  check({{"add.sat.s32 %r0, 0x7fffffff, 1", 0x7fffffff},
         {"sub.sat.s32 %r0, -2, 0x7fffffff", 0x80000000},
         {"add.u16x2 %r0, 0x0001ffff, 0x00010001", 0x00020000},
         {"mul.hi.s32 %r0, -2, 3", 0xffffffff},
         {"mul.hi.u32 %r0, -2, 3", 2},
         {"mul.hi.u64 %d0, -1, -1", 0xfffffffffffffffe},
         {"mul.hi.s64 %d0, -1, -1", 0},
         {"mul.wide.s16 %r0, -2, 3", 0xfffffffa},
         {"mad.wide.u32 %d0, -1, 2, 3", 0x200000001},
         {"mul24.lo.s32 %r0, 0xffffff, 2", 0xfffffffe},
         {"div.s32 %r0, -7, 2", 0xfffffffd},
         {"rem.s32 %r0, -7, 2", 0xffffffff},
         {"div.s64 %d0, 0x8000000000000000, -1", 0x8000000000000000},
         {"min.u32 %r0, -1, 1", 1},
         {"min.s32 %r0, -1, 1", 0xffffffff},
         {"max.s16x2 %r0, 0xffff0005, 0x0001fffb", 0x00010005},
         {"abs.s16 %h0, -32768", 0x8000},
         {"sad.u32 %r0, 3, 10, 100", 107},
         {"dp4a.s32.u32 %r0, 0xff010203, 0x80010101, 1000", 878},
         {"add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 5, 0", 6},
         {"sub.cc.u64 %d1, 0, 1; subc.u64 %d0, 5, 1", 3},
         {"mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0", 0xffffffff}});
}

TEST_F(Instructions, ShiftsClampAndFieldsStopAtTheTop) {
  check({{"shl.b32 %r0, 1, 32", 0},
         {"shl.b64 %d0, 1, 64", 0},
         {"shl.b32 %r0, 1, 256", 0},
         {"shr.u32 %r0, -1, 33", 0},
         {"shr.s32 %r0, 0x80000000, -1", 0xffffffff},
         {"add.u16 %h1, 0xffff, 3; shr.u16 %h0, %h1, 1", 1},
         {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
         {"shf.l.clamp.b32 %r0, 7, 1, 33", 7},
         {"shf.r.clamp.b32 %r0, 7, 1, 40", 1},
         {"bfe.u32 %r0, 0xabcd1234, 28, 8", 0xa},
         {"bfe.s32 %r0, 0xabcd1234, 28, 8", 0xfffffffa},
         {"bfe.s32 %r0, 0x00000080, 4, 4", 0xfffffff8},
         {"bfe.s32 %r0, -1, 4, 0", 0},
         {"bfi.b32 %r0, 0xff, 0x11111111, 28, 8", 0xf1111111},
         {"bfind.s32 %r0, -5", 2},
         {"bfind.shiftamt.u32 %r0, 1", 31},
         {"bfind.u32 %r0, 0", 0xffffffff},
         {"clz.b32 %r0, 0", 32},
         {"popc.b64 %r0, -1", 64},
         {"brev.b32 %r0, 6", 0x60000000},
         {"bmsk.clamp.b32 %r0, 4, 8", 0xff0},
         {"szext.wrap.s32 %r0, 0xf8, 4", 0xfffffff8},
         {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8740", 0xff774480},
         {"prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1", 0x66770011},
         {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0xca", 0xca},
         {"mov.b64 {%h0, _, %h1, %h2}, 0x4444333322221111; mov.b32 %r0, {%h2, %h0}", 0x11114444}});
}

TEST_F(Instructions, ArithmeticObeysItsRoundingMode) {
  check({{"add.rn.f32 %r0, 0f3f800000, 0f33800000", 0x3f800000},  // 1 + 2^-24, a tie
         {"add.rp.f32 %r0, 0f3f800000, 0f00000001", 0x3f800001},
         {"sub.rz.f32 %r0, 0f3f800000, 0f00000001", 0x3f7fffff},
         {"sub.rm.f32 %r0, 0f3f800000, 0f3f800000", 0x80000000},
         {"mul.rz.f32 %r0, 0f7f000000, 0f7f000000", 0x7f7fffff},
         {"fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002", 0x28800000},  // 2^-46
         {"div.rn.f32 %r0, 1.0, 3.0", 0x3eaaaaab},
         {"div.rz.f32 %r0, 1.0, 3.0", 0x3eaaaaaa},
         {"rcp.rp.f64 %d0, 3.0", 0x3fd5555555555556},
         {"sqrt.rp.f32 %r0, 2.0", 0x3fb504f4},
         {"mul.rn.f32 %r0, 0f00800000, 0.5", 0x00400000},
         {"mul.rn.ftz.f32 %r0, 0f80800000, 0.5", 0x80000000},
         {"mul.rn.ftz.f32 %r0, 0f00400000, 4.0", 0},
         {"add.sat.f32 %r0, 0f7fc00000, 1.0", 0},
         {"sub.f32 %r0, 0f7f800000, 0f7f800000", 0x7fffffff},
         {"ex2.approx.ftz.f32 %r0, -130.0", 0},
         {"div.approx.f32 %r0, 1.0, 0f7f000000", 0},
         {"rcp.approx.ftz.f64 %d0, 3.0", 0x3fd5555500000000},
         // 1.5 * (1 + 2^-7) is a tie in bf16, which the tiny addend must break.
         {"mov.b16 %h1, 0x3fc0; mov.b16 %h2, 0x3f81; mov.b16 %h3, 0x8080; "
          "fma.rn.bf16 %h0, %h1, %h2, %h3",
          0x3fc1},
         {"mov.b32 %r1, 0x7bff0001; add.f16x2 %r0, %r1, %r1", 0x7c000002}});
}

TEST_F(Instructions, TheCallersRoundingModeDoesNotLeakIn) {
  std::fesetround(FE_UPWARD);
  check({{"add.rn.f32 %r0, 0f3f800000, 0f00000001", 0x3f800000}});
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

TEST_F(Instructions, ComparisonsKnowNanAndSignedZero) {
  check({{"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
         {"max.f32 %r0, 0f80000000, 0f00000000", 0},
         {"max.f64 %d0, 0d7ff8000000000000, 1.0", 0x3ff0000000000000},
         {"max.NaN.f32 %r0, 0f7fc00000, 1.0", 0x7fffffff},
         {"max.xorsign.abs.f32 %r0, -2.0, 1.0", 0xc0000000},
         {"min.f32 %r0, 3.0, 2.0, 1.0", 0x3f800000},
         {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
         {"setp.ne.f32 %q0, 0f7fc00000, 1.0", 0},
         {"setp.neu.f32 %q0, 0f7fc00000, 1.0", 1},
         {"setp.eq.ftz.f32 %q0, 0f00000001, 0f80000000", 1},
         {"setp.hi.u32 %q0, -1, 1", 1},
         {"setp.gt.s32 %q1|%q0, -1, 1", 1},
         {"setp.eq.s32 %q1, 0, 1; setp.lt.and.s32 %q0, 0, 1, !%q1", 1},
         {"set.lt.f32.s32 %r0, 0, 1", 0x3f800000},
         {"mov.b32 %r1, 0x3c000000; mov.b32 %r2, 0; set.gt.u32.f16x2 %r0, %r1, %r2", 0xffff0000},
         {"slct.b32.f32 %r0, 1, 2, 0f80000000", 1},
         {"slct.b32.f32 %r0, 1, 2, 0f7fc00000", 2},
         {"testp.subnormal.f32 %q0, 0f00000001", 1},
         {"testp.finite.f64 %q0, 0d7ff0000000000000", 0}});
}

TEST_F(Instructions, ConversionsRoundOnceAndSaturate) {
  check({{"cvt.rzi.s32.f32 %r0, 0f7fc00000", 0},
         {"cvt.rzi.s32.f64 %r0, 0d7ff8000000000000", 0x80000000},
         {"cvt.rzi.u64.f32 %d0, 0f7fc00000", 0x8000000000000000},
         {"cvt.rzi.s32.f32 %r0, 0f4f000000", 0x7fffffff},
         {"cvt.rzi.u64.f32 %d0, 0f5f800000", 0xffffffffffffffff},
         {"cvt.rzi.u32.f32 %r0, -1.5", 0},
         {"cvt.rni.s32.f32 %r0, 2.5", 2},
         {"cvt.rmi.s8.f32 %r0, -200.0", 0xffffff80},
         {"cvt.rpi.s32.f32 %r0, 0f00000001", 1},
         {"cvt.rpi.ftz.s32.f32 %r0, 0f00000001", 0},
         {"cvt.rni.f32.f32 %r0, -0.5", 0x80000000},
         {"mov.b16 %h1, 0x4380; { .reg.b8 b; cvt.rzi.s8.bf16 b, %h1; mov.b16 %h0, {b, 0}; }", 0x7f},
         {"cvt.sat.u8.s32 %r0, 300", 255},
         {"cvt.sat.s16.u32 %h0, -1", 0x7fff},
         {"cvt.s32.s8 %r0, 0x180", 0xffffff80},
         {"cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5f000001},
         {"cvt.rz.f32.s32 %r0, 0x7fffffff", 0x4effffff},
         {"cvt.rm.f64.s64 %d0, -9007199254740993", 0xc340000000000001},
         {"cvt.rn.bf16.f64 %h0, 0d3ff0100000000001", 0x3f81},
         {"cvt.rn.f16.f32 %h0, 65520.0", 0x7c00},
         {"cvt.rz.f16.f32 %h0, 65536.0", 0x7bff},
         {"cvt.rn.satfinite.f16.f32 %h0, 0fff800000", 0xfbff},
         {"cvt.rn.f16.f32 %h0, 0f33000000", 0},  // 2^-25, a tie
         {"cvt.rn.f16.f32 %h0, 0f33000001", 1},
         {"cvt.rn.relu.f16x2.f32 %r0, 1.0, -1.0", 0x3c000000},
         {"cvt.rn.satfinite.e4m3x2.f32 %h0, 0f7f800000, 0f7fc00000", 0x7e7f},
         {"cvt.rn.satfinite.e5m2x2.f32 %h0, 0fff800000, 1.0", 0xfb3c},
         {"mov.b16 %h1, 0x7e01; cvt.rn.f16x2.e4m3x2 %r0, %h1", 0x5f001800},
         {"cvt.rna.tf32.f32 %r0, 0f3f801000", 0x3f802000},
         {"cvt.pack.sat.u8.s32.b32 %r0, 300, -1, 0xabcd", 0xabcdff00}});
}

TEST_F(Instructions, MemoryAndBranchesWork) {
  check(
      {{"st.b8 [%p], 0x80; ld.s8 %r0, [%p]", 0xffffff80},
       {"st.b32 [%p], 7; atom.inc.u32 %r1, [%p], 7; ld.b32 %r2, [%p]; sub.s32 %r0, %r1, %r2", 7},
       {"st.b32 [%p], 7; atom.cas.b32 %r1, [%p], 7, 9; red.min.s32 [%p], 10; ld.b32 %r0, [%p]", 9},
       {".shared .b32 s; st.shared.b32 [s], 5; cvta.shared.u64 %d1, s; ld.b32 %r0, [%d1]", 5},
       {".local .b32 l; cvta.local.u64 %d1, l; isspacep.local %q0, %d1", 1},
       {"mov.b32 %r0, 1; { .reg .b32 %r0; mov.b32 %r0, 2; }", 1},
       {"T: .branchtargets A, B; mov.b32 %r0, 1; brx.idx %r0, T; A: mov.b32 %r0, 5; "
        "B: add.s32 %r0, %r0, 1",
        2}});
}

TEST_F(Instructions, AreRefusedBelowTheirArchitecture) {
  const std::tuple<const char*, int, int> cases[] = {
      {"max.NaN.f32 %r0, %r1, %r2;", 75, 80},
      {"cvt.rn.bf16.f32 %h0, %r0;", 75, 80},
      {"cvt.rn.f16x2.f32 %r0, %r1, %r2;", 75, 80},
      {"redux.sync.add.s32 %r0, %r1, -1;", 75, 80},
      {"cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r1;", 86, 89},
      {"cvt.rn.bf16.f64 %h0, %d0;", 89, 90},
      {"cvt.rn.bf16.s32 %h0, %r0;", 89, 90},
      {"add.bf16 %h0, %h1, %h2;", 89, 90},
      {"ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%p];", 90, 100}};
  for (const auto& [code, too_old, first] : cases) {
    EXPECT_EQ(try_load(code, too_old), CUDA_ERROR_INVALID_PTX) << code;
    EXPECT_THAT(tiledag_sim_last_fault(), HasSubstr("needs sm_" + std::to_string(first)));
    EXPECT_OK(try_load(code, first)) << code;
  }
}

TEST_F(Instructions, AreRefusedAtLoadIfUnknownEvenWhenUnreachable) {
  for (const char* code :
       {"frobnicate.b32 %r0;", "add.fast.s32 %r0, %r1, %r2;", "add.s32 %r0, %r1;",
        "add.s32 %r0, %r1, %r2, %r3;", "add.s32 %r0, %r1, %r8;", "bra nowhere;",
        "cvt.f16.f32 %h0, %r0;", "cvt.rn.f64.f32 %d0, %r0;", "cvt.rn.e4m3x2.f32 %h0, %r0, %r1;",
        "add.s64 %d0, %r0, 1;", "mov.b32 %tid.x, 1;"}) {
    EXPECT_EQ(try_load(std::string("ret; ") + code, 90), CUDA_ERROR_INVALID_PTX) << code;
    EXPECT_THAT(tiledag_sim_last_fault(), HasSubstr("PTX line 8"));
  }
}

}  // namespace
}  // namespace cuda_sim
