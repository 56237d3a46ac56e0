#include "support/devices.h"

#include <tiledag/base/error.h>
#include <tiledag/runtime/cuda/nvrtc.h>

namespace tiledag::test {

Tensor upload(const detail::Elements& elements, Device device) {
  const Tensor host = Tensor::empty(elements.shape, elements.dtype);
  detail::write_elements(elements, host.data(), host.strides());
  return host.to(device);
}

detail::Elements download(const Tensor& tensor) {
  const Tensor host = tensor.to(Device::cpu());
  return detail::read_elements(host.data<const void>(), host.dtype(), host.shape(), host.strides());
}

std::string error_of(const std::function<void()>& function) {
  try {
    function();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void OnEachDevice::SetUp() {
  if (!device().is_cuda()) return;
  if (const std::string missing = error_of([] { detail::Nvrtc::get(); }); !missing.empty()) {
    GTEST_SKIP() << missing;
  }
}

std::string device_label(const testing::TestParamInfo<Device>& info) {
  return info.param.is_cuda() ? "cuda" : "cpu";
}

}  // namespace tiledag::test
