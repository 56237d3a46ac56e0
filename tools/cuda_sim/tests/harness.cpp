#include "tests/harness.h"

#include <nvrtc.h>

#include <cstdlib>
#include <stdexcept>

namespace cuda_sim {

void Simulator::SetUp() {
  setenv("TILEDAG_SIM_ARCH", "120", 1);
  setenv("TILEDAG_SIM_DEVICES", "2", 1);
  unsetenv("TILEDAG_SIM_DRIVER_VERSION");
  setenv("TILEDAG_SIM_MEMORY", "17179869184", 1);
  setenv("TILEDAG_SIM_STEP_LIMIT", "2000000", 1);
  CUcontext context = nullptr;
  ASSERT_OK(cuInit(0));
  ASSERT_OK(cuDevicePrimaryCtxRetain(&context, 0));
  ASSERT_OK(cuCtxSetCurrent(context));
  tiledag_sim_reset();
}

void Simulator::TearDown() { tiledag_sim_reset(); }

int nvrtc_version() {
  int major = 0, minor = 0;
  nvrtcVersion(&major, &minor);
  return 100 * major + minor;
}

std::string compile(const std::string& source, int arch,
                    const std::vector<const char*>& more_options) {
  const std::string target = "-arch=compute_" + std::to_string(arch);
  std::vector<const char*> options{target.c_str(), "-std=c++17", "-lineinfo", "-I" CUDA_INCLUDE_DIR,
                                   "-I" CUDA_INCLUDE_DIR "/cccl"};
  options.insert(options.end(), more_options.begin(), more_options.end());
  if (nvrtc_version() >= 1300) options.push_back("--no-cache");
  const std::string text = "#define KERNEL extern \"C\" __global__ void\n" + source;
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, text.c_str(), "test.cu", 0, nullptr, nullptr);
  const bool compiled = nvrtcCompileProgram(program, static_cast<int>(options.size()),
                                            options.data()) == NVRTC_SUCCESS;
  size_t size = 0;
  (compiled ? nvrtcGetPTXSize : nvrtcGetProgramLogSize)(program, &size);
  std::string result(size, '\0');
  (compiled ? nvrtcGetPTX : nvrtcGetProgramLog)(program, result.data());
  nvrtcDestroyProgram(&program);
  if (!compiled) throw std::runtime_error(result);
  return result;
}

std::string ptx_with_body(const std::string& body, int arch) {
  return ".version 8.8\n.target sm_" + std::to_string(arch) + R"(
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.visible .entry k(.param .u64 p) {
.reg .pred %q<4>; .reg .b16 %h<4>; .reg .b32 %r<8>, %t; .reg .b64 %d<4>, %p;
ld.param.u64 %p, [p]; mov.u32 %t, %tid.x;
)" + body +
         "\nret;\n}\n";
}

CUmodule load(const std::string& ptx) {
  CUmodule module = nullptr;
  if (cuModuleLoadData(&module, ptx.c_str()) != CUDA_SUCCESS) {
    throw std::runtime_error(tiledag_sim_last_fault());
  }
  return module;
}

CUfunction function(CUmodule module, const char* name) {
  CUfunction result = nullptr;
  EXPECT_OK(cuModuleGetFunction(&result, module, name));
  return result;
}

TiledagSimCounters counters() {
  TiledagSimCounters result;
  tiledag_sim_counters(&result);
  return result;
}

}  // namespace cuda_sim
