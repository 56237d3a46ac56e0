#pragma once

// One test body for every back end. CUDA is the simulator, unless TILEDAG_CUDA_DRIVER is set.

#include <gmock/gmock.h>

#include <vector>

#include <tiledag/dag/interpreter/interpreter.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::test {

/// A row-major tensor of these elements.
Tensor upload(const detail::Elements& elements, Device device);
detail::Elements download(const Tensor& tensor);

/// A tensor's elements in row-major order, from any device. They must be of type T.
template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  const Tensor host = tensor.to(Device::cpu());
  const T* first = host.data<const T>();
  std::vector<T> values;
  detail::for_each_offset(host.shape(), host.strides(),
                          [&](int64_t offset) { values.push_back(first[offset]); });
  return values;
}

template <class T>
Tensor tensor_of(const std::vector<T>& values, const Dims& shape, Device device = Device::cpu()) {
  const Tensor host = Tensor::empty(shape, dtype_of<T>);
  if (host.size() != static_cast<int64_t>(values.size()))
    throw std::logic_error("wrong count of values");
  std::copy(values.begin(), values.end(), host.data<T>());
  return host.to(device);
}

/// The message of the Error that a function throws; empty if it throws none.
std::string error_of(const std::function<void()>& function);

class OnEachDevice : public testing::TestWithParam<Device> {
 protected:
  /// Skips a CUDA test where there is no NVRTC.
  void SetUp() override;

  static Device device() { return GetParam(); }

  template <class T>
  static Tensor tensor(const std::vector<T>& values, const Dims& shape) {
    return tensor_of<T>(values, shape, device());
  }
  template <class T>
  static Tensor tensor(const std::vector<T>& values) {
    return tensor<T>(values, {static_cast<int64_t>(values.size())});
  }
};

std::string device_label(const testing::TestParamInfo<Device>& info);

}  // namespace tiledag::test

/// Runs the TEST_Ps of a fixture that derives from OnEachDevice, as NAME/cpu and NAME/cuda.
#define TILEDAG_ON_EACH_DEVICE(Fixture)                                                           \
  INSTANTIATE_TEST_SUITE_P(, Fixture,                                                             \
                           testing::Values(::tiledag::Device::cpu(), ::tiledag::Device::cuda(0)), \
                           ::tiledag::test::device_label)
