// The CPU quota of a container or a batch job, on copies of the kernel's files.

#include <tiledag/runtime/cpu/machine.h>

#include "support/scratch_folder.h"

namespace tiledag::test {
namespace {

class Quota : public testing::Test {
 protected:
  void write(const std::string& name, const std::string& text) const {
    create_directories(std::filesystem::path(folder_.path(name)).parent_path());
    folder_.write(name, text + "\n");
  }
  void limit_version_1(const std::string& group, const std::string& quota) const {
    write(group + "/cpu.cfs_quota_us", quota);
    write(group + "/cpu.cfs_period_us", "100000");
  }
  std::optional<int64_t> cores() const { return detail::cgroup_cores(folder_.path()); }

 private:
  ScratchFolder folder_;
};

TEST_F(Quota, OfVersion1IsTheLeastFromTheProcesssGroupUp) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/slurm/job_7/step_0\n0::/");
  write("proc/self/mountinfo",
        "30 25 0:26 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct");
  const std::string top = "sys/fs/cgroup/cpu,cpuacct";
  limit_version_1(top, "-1");
  limit_version_1(top + "/other", "100000");
  EXPECT_EQ(cores(), std::nullopt);
  limit_version_1(top + "/slurm/job_7/step_0", "800000");
  EXPECT_EQ(cores(), 8);
  limit_version_1(top + "/slurm/job_7", "250000");
  EXPECT_EQ(cores(), 3);
}

TEST_F(Quota, IsFoundWhereAContainerMountsOnlyItsOwnGroup) {
  write("proc/self/cgroup", "4:cpu:/docker/f00/worker");
  write("proc/self/mountinfo", "31 25 0:27 /docker/f00 /sys/fs/cgroup/cpu ro - cgroup none rw,cpu");
  limit_version_1("sys/fs/cgroup/cpu", "600000");
  EXPECT_EQ(cores(), 6);
  limit_version_1("sys/fs/cgroup/cpu/worker", "200000");
  EXPECT_EQ(cores(), 2);
}

TEST_F(Quota, OfVersion2IsFoundAtAnyMountAfterManyOthers) {
  std::string mounts;
  for (int i = 0; i < 500; ++i) mounts += "20 1 8:1 / /data rw - ext4 /dev/sda1 rw\n";
  write("proc/self/mountinfo", mounts + "31 25 0:27 / /groups rw - cgroup2 cgroup2 rw");
  write("proc/self/cgroup", "0::/user.slice/job:1");
  write("groups/user.slice/job:1/cpu.max", "max 100000");
  EXPECT_EQ(cores(), std::nullopt);
  write("groups/user.slice/cpu.max", "200000 50000");
  EXPECT_EQ(cores(), 4);
}

TEST_F(Quota, IsAbsentWithNoControlGroups) { EXPECT_EQ(cores(), std::nullopt); }

}  // namespace
}  // namespace tiledag::test
