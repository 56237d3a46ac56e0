#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

int main(int argc, char** argv) {
  // Test programs are one folder below the top of the build.
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "..";
  setenv("TILEDAG_CACHE_DIR", (build / "test-cache").c_str(), /*overwrite=*/0);
  setenv("TILEDAG_CUDA_DRIVER", (build / "libtiledag_cuda_sim.so").c_str(), /*overwrite=*/0);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
