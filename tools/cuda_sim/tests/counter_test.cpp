#include "tests/harness.h"

namespace cuda_sim {
namespace {

class Counters : public Simulator {
 protected:
  static TiledagSimCounters after(const std::string& body, Shape shape = {1, 32}) {
    const Buffer<char> data(1 << 16, 0);
    EXPECT_OK(run(function(load(ptx_with_body(body))), shape, data.address));
    return counters();
  }

  // Sectors and bytes used, by request and then by block.
  static std::vector<uint64_t> use(const TiledagSimTraffic& traffic) {
    return {traffic.sectors, traffic.bytes_used, traffic.block_sectors, traffic.block_bytes_used};
  }

  static uint64_t conflicts(int stride, const std::string& store) {
    return after("mov.u32 %r0, dynamic; mad.lo.u32 %r0, %t, " + std::to_string(stride) +
                     ", %r0; st.shared" + store,
                 {1, 32, 8192})
        .shared_bank_conflicts;
  }
};

TEST_F(Counters, CoalescedVectorsUseEveryByteOfTheirSectors) {
  const auto counts =
      after("mad.wide.u32 %d0, %t, 16, %p; ld.global.nc.v2.b64 {%d1, %d2}, [%d0];", {1, 40});
  EXPECT_THAT(counts.global_loads.requests_by_width, ElementsAre(0, 0, 0, 0, 2, 0));
  EXPECT_EQ(counts.global_loads.bytes_by_width[4], 640);
  EXPECT_THAT(use(counts.global_loads), ElementsAre(20, 640, 20, 640));
  EXPECT_EQ(counts.global_stores.requests, 0);
}

TEST_F(Counters, AShiftedRunStraddlesASectorThatTheBlockShares) {
  const auto counts = after("mad.wide.u32 %d0, %t, 4, %p; st.global.b32 [%d0+4], 0;", {1, 64});
  EXPECT_THAT(use(counts.global_stores), ElementsAre(10, 256, 9, 256));
}

TEST_F(Counters, InterleavedRequestsWasteSectorsThatTheBlockUses) {
  const auto counts = after("mad.wide.u32 %d0, %t, 8, %p; ld.b32 %r0, [%d0]; ld.b32 %r0, [%d0+4];");
  EXPECT_THAT(use(counts.global_loads), ElementsAre(16, 256, 8, 256));
}

TEST_F(Counters, EachBlockFetchesForItself) {
  EXPECT_THAT(use(after("ld.global.b16 %h0, [%p];", {3, 64}).global_loads),
              ElementsAre(6, 12, 3, 6));
  const auto counts =
      after("mad.wide.u32 %d0, %t, 64, %p; ld.b8 %r0, [%d0]; ld.b8 %r0, [%d0];", {2, 1024});
  EXPECT_THAT(use(counts.global_loads), ElementsAre(4096, 4096, 2048, 2048));
}

TEST_F(Counters, BankConflictsFollowTheStride) {
  EXPECT_EQ(conflicts(0, ".b32 [%r0], 0;"), 0);
  EXPECT_EQ(conflicts(1, ".b8 [%r0], 0;"), 0);
  EXPECT_EQ(conflicts(8, ".b32 [%r0], 0;"), 1);
  EXPECT_EQ(conflicts(128, ".b32 [%r0], 0;"), 31);
  EXPECT_EQ(conflicts(132, ".b32 [%r0], 0;"), 0);
  EXPECT_EQ(conflicts(8, ".b64 [%r0], 0;"), 0);
  EXPECT_EQ(conflicts(16, ".v2.b64 [%r0], {%p, %p};"), 0);
  EXPECT_EQ(conflicts(32, ".v2.b64 [%r0], {%p, %p};"), 4);
}

TEST_F(Counters, OnlyInstructionsThatRunAreCounted) {
  const auto counts = after(R"(.local .b64 l; st.local.b64 [l], 1; ld.local.b16 %h0, [l];
                               rem.u32 %r0, %t, 3; div.rn.f32 %r0, 1.0, 3.0; ret; div.u32 %r0, %t, 3;)",
                            {1, 64});
  EXPECT_EQ(counts.integer_divisions, 2);
  EXPECT_EQ(counts.float_divisions, 2);
  EXPECT_EQ(counts.local_store_bytes, 512);
  EXPECT_EQ(counts.local_load_bytes, 128);
  EXPECT_EQ(counts.instructions, 2 * 7);
}

}  // namespace
}  // namespace cuda_sim
