// Planted faults. Most stand beside the nearest correct kernel, which must pass.
#include "tests/harness.h"

namespace cuda_sim {
namespace {

class Faults : public Simulator {
 protected:
  static CUresult run_body(const std::string& body, Shape shape = {}, CUdeviceptr address = 0) {
    tiledag_sim_reset();
    return run(function(load(ptx_with_body(body))), shape, address);
  }

  static std::string fault() { return tiledag_sim_last_fault(); }

  // Each thread loads or stores its own word.
  const std::string own_word_ = "mad.wide.u32 %d0, %t, 4, %p;";
  const std::string load_ = own_word_ + "ld.global.b32 %r0, [%d0];";
  const std::string store_ = own_word_ + "st.global.b32 [%d0], %t;";
  // %r1 is the thread's word of shared memory.
  const std::string shared_ = ".shared .b32 s[64]; mov.u32 %r0, s; mad.lo.u32 %r1, %t, 4, %r0;";
  const std::string fill_ = shared_ + "st.shared.b32 [%r1], %t;";

  // Points %r2 at the word of the thread whose index differs by `bits`.
  static std::string partner(int bits) {
    return "xor.b32 %r2, %t, " + std::to_string(bits) + "; mad.lo.u32 %r2, %r2, 4, %r0;";
  }
};

TEST_F(Faults, OneBytePastAnAllocationNamesTheThread) {
  const Buffer<char> exact(256), one_short(255);
  EXPECT_OK(run_body(store_, {1, 64}, exact.address));
  EXPECT_EQ(run_body(store_, {1, 64}, one_short.address), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(fault(), HasSubstr("kernel k, PTX line 8, block (0,0,0), thread (63,0,0): out of "
                                 "bounds: 4 bytes at offset 252 of the 255-byte allocation"));
  EXPECT_EQ(run_body(load_, {1, 32}, exact.address - 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(fault(), HasSubstr("offset -4"));
}

TEST_F(Faults, StayOnTheContextUntilAReset) {
  EXPECT_EQ(run_body("trap;"), CUDA_ERROR_LAUNCH_FAILED);
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_LAUNCH_FAILED);
  tiledag_sim_reset();
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(Faults, FreedHostAndForeignPointersAreRefused) {
  const CUdeviceptr freed = Buffer<int>(1).address;
  EXPECT_EQ(run_body(store_, {}, freed), CUDA_ERROR_ILLEGAL_ADDRESS);
  int on_host = 0;
  EXPECT_EQ(run_body(store_, {}, reinterpret_cast<CUdeviceptr>(&on_host)),
            CUDA_ERROR_ILLEGAL_ADDRESS);
  CUcontext second = nullptr;
  ASSERT_OK(cuDevicePrimaryCtxRetain(&second, 1));
  ASSERT_OK(cuCtxPushCurrent(second));
  const Buffer<int> foreign(32);
  ASSERT_OK(cuCtxPopCurrent(nullptr));
  EXPECT_EQ(run_body(store_, {1, 32}, foreign.address), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(fault(), HasSubstr("is on device 1"));
}

TEST_F(Faults, AVectorNeedsTheAlignmentOfItsWholeWidth) {
  const Buffer<int> data(256, 0);
  const std::string body =
      "mad.wide.u32 %d0, %t, 16, %p; ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0];";
  EXPECT_OK(run_body(body, {1, 32}, data.address + 16));
  EXPECT_EQ(run_body(body, {1, 32}, data.address + 8), CUDA_ERROR_MISALIGNED_ADDRESS);
}

TEST_F(Faults, PoisonFencesAViewInsideAnAllocation) {
  const Buffer<int> data(64, 0);
  ASSERT_EQ(tiledag_sim_poison(data.address + 127, 1), 0);
  for (const std::string& body : {load_, store_}) {
    EXPECT_OK(run_body(body, {1, 31}, data.address));
    EXPECT_EQ(run_body(body, {1, 32}, data.address), CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  ASSERT_EQ(tiledag_sim_unpoison(data.address, 256), 0);
  EXPECT_OK(run_body(load_, {1, 32}, data.address));
}

TEST_F(Faults, AnUnwrittenGlobalByteCannotBeReadEvenAfterACopy) {
  const Buffer<int> data(32, 0), copy(32, 0);
  ASSERT_EQ(tiledag_sim_mark_unwritten(data.address + 9, 1), 0);
  ASSERT_OK(cuMemcpyDtoD(copy.address, data.address, 128));
  int on_host[32];
  EXPECT_EQ(cuMemcpyDtoH(on_host, copy.address, 128), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run_body(load_, {1, 32}, copy.address), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(fault(), HasSubstr("thread (2,0,0): unwritten memory: byte 9"));
}

TEST_F(Faults, SharedMemoryIsUnwrittenInEachNewBlock) {
  const std::string body = shared_ + R"(mov.u32 %r3, %ctaid.x; setp.eq.s32 %q0, %r3, 0;
                                        @%q0 st.shared.b32 [s], 1; ld.shared.b32 %r4, [s];)";
  EXPECT_OK(run_body(body));
  EXPECT_EQ(run_body(body, {2, 1}), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(fault(), HasSubstr("block (1,0,0), thread (0,0,0): unwritten"));
}

TEST_F(Faults, SharedLocalAndParameterBoundsAreExact) {
  EXPECT_OK(run_body(fill_ + ".shared .b32 neighbour[64];", {1, 64}));
  EXPECT_EQ(run_body(fill_ + ".shared .b32 neighbour[64];", {1, 65}), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_OK(run_body("st.shared.b8 [dynamic+99], 0;", {1, 1, 100}));
  EXPECT_EQ(run_body("st.shared.b8 [dynamic+100], 0;", {1, 1, 100}), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run_body(".local .b8 l[8]; st.local.b8 [l+8], 0;"), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run_body("ld.param.b8 %r0, [p+8];"), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Faults, AReadAfterAnotherThreadsWriteNeedsABarrierThatCoversBoth) {
  const std::string read = "ld.shared.b32 %r3, [%r2];";
  EXPECT_EQ(run_body(fill_ + partner(1) + read, {1, 64}), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(fault(), HasSubstr("thread (0,0,0): shared-memory race: thread 1 wrote byte 4"));
  EXPECT_OK(run_body(fill_ + partner(1) + "bar.warp.sync -1;" + read, {1, 64}));
  const std::string first_warp = "and.b32 %r2, %t, 31; mad.lo.u32 %r2, %r2, 4, %r0;";
  EXPECT_EQ(run_body(fill_ + first_warp + "bar.warp.sync -1;" + read, {1, 64}),
            CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_OK(run_body(fill_ + first_warp + "bar.sync 0;" + read, {1, 64}));
}

TEST_F(Faults, AWriteAfterAnotherThreadsReadRaces) {
  // Everyone reads the last word, and then its owner, who read it last, overwrites it.
  const std::string read = fill_ + "bar.sync 0; ld.shared.b32 %r3, [s+252];";
  const std::string write = "st.shared.b32 [%r1], 0;";
  EXPECT_EQ(run_body(read + "bar.warp.sync -1;" + write, {1, 64}), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(fault(), HasSubstr("thread (63,0,0): shared-memory race"));
  EXPECT_THAT(fault(), HasSubstr("read byte 252"));
  EXPECT_OK(run_body(read + "bar.sync 0;" + write, {1, 64}));
}

TEST_F(Faults, TwoWritesRaceUnlessEqualOrAtomic) {
  EXPECT_EQ(run_body(shared_ + "st.shared.b32 [s], %t;", {1, 2}), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_OK(run_body(shared_ + "st.shared.b32 [s], 1;", {1, 2}));
  EXPECT_OK(run_body(fill_ + "bar.sync 0; red.shared.add.u32 [s], %t;", {1, 64}));
  EXPECT_EQ(run_body(fill_ + "red.shared.add.u32 [s], %t;", {1, 64}), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(Faults, MisusedBarriersAndMasksAreCaught) {
  const std::string split = "setp.lt.u32 %q0, %t, 16;";
  EXPECT_EQ(run_body(split + "@%q0 bar.sync 0; @!%q0 bar.sync 0;", {1, 32}),
            CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(fault(), HasSubstr("divergent barrier"));
  EXPECT_OK(run_body(split + "@%q0 barrier.sync 0; @!%q0 barrier.sync 0;", {1, 32}));
  EXPECT_EQ(run_body("shr.u32 %r0, %t, 5; bar.sync %r0;", {1, 64}), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(fault(), HasSubstr("deadlock"));
  EXPECT_EQ(
      run_body(split + "@%q0 bra SKIP; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; SKIP: bar.sync 0;",
               {1, 32}),
      CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(run_body("bar.warp.sync 1;", {1, 2}), CUDA_ERROR_ILLEGAL_INSTRUCTION);
}

TEST_F(Faults, AnEndlessLoopTimesOut) {
  EXPECT_EQ(run_body("AGAIN: bra AGAIN;"), CUDA_ERROR_LAUNCH_TIMEOUT);
}

TEST_F(Faults, IllegalLaunchesAreRefused) {
  CUfunction kernel = function(load(compile("KERNEL __launch_bounds__(128) k() {}")));
  EXPECT_OK(run(kernel, {1, 128, 48 << 10}));
  for (const Shape shape :
       {Shape{0, 1}, Shape{1, 0}, Shape{1, 129}, Shape{1U << 31, 1}, Shape{1, 1, (48 << 10) + 1}}) {
    EXPECT_EQ(run(kernel, shape), CUDA_ERROR_INVALID_VALUE);
    EXPECT_THAT(fault(), HasSubstr("illegal launch of k"));
  }
  EXPECT_EQ(cuLaunchKernel(kernel, 1, 65536, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  constexpr auto kLimit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  EXPECT_EQ(cuFuncSetAttribute(kernel, kLimit, 100 << 10), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuFuncSetAttribute(kernel, kLimit, 99 << 10));
  EXPECT_OK(run(kernel, {1, 1, 99 << 10}));
}

}  // namespace
}  // namespace cuda_sim
