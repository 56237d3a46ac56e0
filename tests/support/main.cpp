#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include <tiledag/runtime/cpu/cpu_backend.h>

namespace {

/// AVX-512's schedules and masks, in vectors that LLVM splits for AVX2.
void pretend_avx512(tiledag::detail::CpuTarget& target) {
  if (target.instructions != tiledag::detail::InstructionSet::avx2) return;
  target.instructions = tiledag::detail::InstructionSet::avx512;
  target.splits_vectors = true;
}

}  // namespace

int main(int argc, char** argv) {
  // Test programs are one folder below the top of the build.
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "..";
  setenv("TILEDAG_CACHE_DIR", (build / "test-cache").c_str(), /*overwrite=*/0);
  setenv("TILEDAG_CUDA_DRIVER", (build / "libtiledag_cuda_sim.so").c_str(), /*overwrite=*/0);
  if (std::getenv("TILEDAG_TEST_AVX512") != nullptr)
    tiledag::detail::adjust_host_target(pretend_avx512);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
