#include <tiledag/runtime/node/node_launcher.h>

#include <cstring>

#include <tiledag/runtime/cuda/cuda_memory.h>
#include <tiledag/runtime/cuda/cuda_streams.h>

namespace tiledag::detail {
namespace {

struct NodeLauncher final : Launcher {
  void launch(void* const* operands, const uint64_t* scalars, void* stream) const override {
    for (const auto& kernel : kernels) kernel->launch(operands, scalars, stream);
    if (!check_faults) return;
    if (device.is_cuda() && cuda_is_capturing(device, stream)) {
      return FaultSite(device, {}, check_faults).record_if_faulty(operands[workspace], stream);
    }
    FaultWords words;
    if (device.is_cuda()) {
      cuda_copy(words.data(), Device::cpu(), operands[workspace], device, sizeof words, stream);
    } else {
      std::memcpy(words.data(), operands[workspace], sizeof words);
    }
    check_faults(words);
  }

  std::vector<std::unique_ptr<Launcher>> kernels;
  FaultCheck check_faults;
  size_t workspace = 0;
  Device device = Device::cpu();
};

}  // namespace

std::unique_ptr<Launcher> make_node_launcher(std::vector<std::unique_ptr<Launcher>> kernels,
                                             FaultCheck check_faults, size_t workspace_operand,
                                             Device device) {
  if (kernels.size() == 1 && !check_faults) return std::move(kernels[0]);
  auto launcher = std::make_unique<NodeLauncher>();
  launcher->kernels = std::move(kernels);
  launcher->check_faults = std::move(check_faults);
  launcher->workspace = workspace_operand;
  launcher->device = device;
  return launcher;
}

}  // namespace tiledag::detail
