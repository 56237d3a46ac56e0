#include "tests/harness.h"

namespace cuda_sim {
namespace {

class AsyncCopy : public Simulator {
 protected:
  // %d0 is the thread's 16 bytes of global memory, and %r0 and %r1 its own and another warp's of
  // shared memory.
  static CUresult run_body(const std::string& body, CUdeviceptr address, unsigned threads = 64) {
    tiledag_sim_reset();
    const std::string start =
        "mad.wide.u32 %d0, %t, 16, %p; mov.u32 %r2, dynamic; mad.lo.u32 %r0, %t, 16, %r2;"
        "xor.b32 %r1, %r0, 512;";
    return run(function(load(ptx_with_body(start + body))), {2, threads, 2048}, address);
  }

  static std::string wait(int groups) {
    return "cp.async.wait_group " + std::to_string(groups) + ";";
  }
  static std::string fault() { return tiledag_sim_last_fault(); }

  const std::string copy_ = "cp.async.cg.shared.global [%r0], [%d0], 16;";
  const std::string commit_ = "cp.async.commit_group;";
  const std::string read_own_ = "ld.shared.b32 %r3, [%r0];";
  const std::string read_other_ = "ld.shared.b32 %r3, [%r1];";
};

TEST_F(AsyncCopy, ReadsOnlyItsSourceSizeAndFillsWithZeros) {
  const Buffer<char> data(16 + 3, 7);
  const std::string back = "cp.async.wait_all; ld.shared.b64 %d1, [%r0]; st.global.b64 [%p], %d1;";
  EXPECT_OK(run_body("cp.async.ca.shared.global [%r0], [%p+16], 8, 3;" + back, data.address, 1));
  const std::vector<char> bytes = data.read();
  EXPECT_THAT(std::vector(bytes.begin(), bytes.begin() + 9),
              ElementsAre(7, 7, 7, 0, 0, 0, 0, 0, 7));
  EXPECT_OK(run_body("cp.async.ca.shared.global [%r0], [%p+64], 8, 0;" + back, data.address, 1));
  EXPECT_EQ(data.read()[0], 0);
  EXPECT_EQ(run_body("cp.async.ca.shared.global [%r0], [%p+16], 8, 4;", data.address, 1),
            CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(run_body("cp.async.ca.shared.global [%r0], [%p+4], 8;", data.address, 1),
            CUDA_ERROR_MISALIGNED_ADDRESS);
}

TEST_F(AsyncCopy, IsUnreadableUntilItsGroupIsWaitedFor) {
  const Buffer<char> data(1024, 0);
  EXPECT_OK(run_body(copy_ + commit_ + commit_ + wait(1) + read_own_, data.address));
  EXPECT_OK(run_body(copy_, data.address));
  for (const std::string& early :
       {commit_ + "bar.sync 0;", commit_ + wait(1), wait(0), commit_ + commit_ + wait(2)}) {
    std::string body = copy_;
    EXPECT_EQ(run_body(body.append(early).append(read_own_), data.address),
              CUDA_ERROR_LAUNCH_FAILED);
    EXPECT_THAT(fault(), HasSubstr("has not waited for the copy")) << early;
  }
  EXPECT_EQ(run_body(copy_ + copy_, data.address), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(AsyncCopy, NeedsABarrierAfterTheWaitAndAfterEarlierReads) {
  const Buffer<char> data(1024, 0);
  const std::string filled = copy_ + commit_ + wait(0) + "bar.sync 0;" + read_other_;
  EXPECT_OK(run_body(filled + "bar.sync 0;" + copy_, data.address));
  EXPECT_EQ(run_body(filled + copy_, data.address), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(run_body(copy_ + commit_ + "bar.sync 0;" + wait(0) + read_other_, data.address),
            CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(fault(), HasSubstr("shared-memory race"));
}

TEST_F(AsyncCopy, CountsSectorsAndBankConflicts) {
  const Buffer<char> data(1024, 0);
  EXPECT_OK(run_body(copy_, data.address));
  EXPECT_EQ(counters().async_copies, 4);
  EXPECT_EQ(counters().global_loads.sectors, 64);
  EXPECT_EQ(counters().shared_bank_conflicts, 0);
  EXPECT_OK(run_body("mad.lo.u32 %r0, %t, 32, %r2;" + copy_, data.address));
  EXPECT_EQ(counters().shared_bank_conflicts, 16);
}

}  // namespace
}  // namespace cuda_sim
