// Divergence, reconvergence, and the ways in which threads meet.
#include "tests/harness.h"

namespace cuda_sim {
namespace {

class Threads : public Simulator {
 protected:
  // What each thread leaves in `out`, when `body` runs with t as its index.
  static std::vector<int> results(const std::string& body, unsigned threads,
                                  const std::string& before = "") {
    const Buffer<int> out(threads, -1);
    const std::string source =
        before + "KERNEL k(int* all) { int t = threadIdx.x; int& out = all[t];" + body + "}";
    EXPECT_OK(run(function(load(compile(source))), {1, threads}, out.address));
    return out.read();
  }
};

TEST_F(Threads, LeaveALoopAtDifferentTimesAndMeetAgain) {
  EXPECT_THAT(results(R"(int steps = 0;
                         for (int n = t + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
                         out = steps;)",
                      7),
              ElementsAre(0, 1, 7, 2, 5, 8, 16));
  EXPECT_EQ(counters().global_stores.requests, 1);
}

TEST_F(Threads, MeetAgainWhenTheRarePathIsPlacedLast) {
  const Buffer<int> out(1, 0);
  ASSERT_OK(run(function(load(ptx_with_body(R"(
      setp.eq.s32 %q0, %t, 3; @%q0 bra RARE;
      JOIN: activemask.b32 %r0; st.b32 [%p], %r0; ret;
      RARE: add.s32 %r1, %t, 1; bra JOIN;)"))),
                {1, 32}, out.address));
  EXPECT_THAT(out.read(), ElementsAre(-1));
}

TEST_F(Threads, ShuffleWithinSegments) {
  EXPECT_THAT(results("out = __shfl_up_sync(0xff, t, 1, 4);", 8),
              ElementsAre(0, 0, 1, 2, 4, 4, 5, 6));
  EXPECT_THAT(
      results("out = __shfl_down_sync(0xff, t, 2, 4) * 10 + __shfl_sync(0xff, t, 5, 4);", 8),
      ElementsAre(21, 31, 21, 31, 65, 75, 65, 75));
}

TEST_F(Threads, VoteAndReduceAmongTheirMembers) {
  EXPECT_THAT(results(R"(unsigned mask = t < 2 ? 0x3 : 0xc;
                         out = __ballot_sync(mask, t != 2) * 100 + __reduce_add_sync(mask, t) * 10 +
                               __match_any_sync(mask, t / 3);)",
                      4),
              ElementsAre(313, 313, 854, 858));
}

TEST_F(Threads, ThatHaveEndedAreNotWaitedFor) {
  const std::vector<int> out =
      results("if (t >= 40) return; out = __syncthreads_count(t % 2);", 96);
  EXPECT_EQ(out[39], 20);
  EXPECT_EQ(out[40], -1);
}

TEST_F(Threads, MeetAtDifferentWarpBarriers) {
  const Buffer<int> out(1, 0);
  ASSERT_OK(run(function(load(ptx_with_body(R"(
      .shared .b32 s; setp.eq.s32 %q0, %t, 0; @%q0 bra READER;
      st.shared.b32 [s], 7; bar.warp.sync 3; ret;
      READER: bar.warp.sync 3; ld.shared.b32 %r0, [s]; st.b32 [%p], %r0;)"))),
                {1, 2}, out.address));
  EXPECT_THAT(out.read(), ElementsAre(7));
}

TEST_F(Threads, HandOverDataThroughANamedBarrier) {
  const std::vector<int> out = results(R"(
      __shared__ int s[32];
      if (t < 32) { asm volatile("bar.sync 1, 64;" ::: "memory"); out = s[t]; }
      else if (t >= 64) { s[t - 64] = t; asm volatile("bar.arrive 1, 64;" ::: "memory"); })",
                                       96);
  EXPECT_EQ(out[5], 69);
}

TEST_F(Threads, MaySpinOnAnotherWarp) {
  EXPECT_EQ(results("if (t == 0) while (((volatile int*)all)[32] < 0); out = t + 1;", 33)[0], 1);
}

TEST_F(Threads, CallFunctionsAndReadTables) {
  EXPECT_THAT(results("out = t % 2 ? pick({t, 10}).y : pick({t, 20}).x;", 4, R"(
                  __constant__ int table[] = {1, 2, 3, 4};
                  __device__ const int* entries[] = {table + 3, table + 2, table + 1, table};
                  __device__ __noinline__ int2 pick(int2 a) { return {table[a.x] + a.y, *entries[a.x] * a.y}; })"),
              ElementsAre(21, 30, 23, 10));
}

TEST_F(Threads, IndexAGridConstantInThreeDimensions) {
  struct {
    int values[8] = {10, 11, 12, 13, 14, 15, 16, 17};
  } table;
  Buffer<int> out(8);
  void* params[] = {&table, &out.address};
  ASSERT_OK(cuLaunchKernel(function(load(compile(R"(
      struct Table { int values[8]; };
      KERNEL k(const __grid_constant__ Table table, int* out) {
        int i = blockIdx.z * 4 + threadIdx.z * blockDim.y + threadIdx.y;
        out[i] = table.values[7 - i];
      })"))),
                           1, 1, 2, 1, 2, 2, 0, nullptr, params, nullptr));
  EXPECT_THAT(out.read(), ElementsAre(17, 16, 15, 14, 13, 12, 11, 10));
}

}  // namespace
}  // namespace cuda_sim
