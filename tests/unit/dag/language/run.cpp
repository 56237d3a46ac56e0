#include "run.h"

#include <fmt/core.h>

#include <cmath>

#include <tiledag/dag/numbers/element.h>

namespace tiledag::test {
namespace {

std::string text_of_bits(std::span<const uint64_t> elements, DType dtype) {
  std::string text;
  for (const uint64_t bits : elements) {
    const double number = detail::to_double(bits, dtype);
    if (!text.empty()) text += ' ';
    text += std::isnan(number)         ? "nan"
            : dtype == DType::f64      ? fmt::format("{}", number)
            : detail::is_float(dtype)  ? fmt::format("{}", static_cast<float>(number))
            : detail::is_signed(dtype) ? std::to_string(detail::sign_extend(bits, dtype))
                                       : std::to_string(bits);
  }
  return text;
}

}  // namespace

Tensor tensor_of(DType dtype, const Numbers& numbers) {
  return tensor_of(dtype, {std::ssize(numbers)}, numbers);
}

Tensor tensor_of(DType dtype, const Dims& shape, const Numbers& numbers) {
  Tensor tensor = Tensor::empty(shape, dtype);
  auto* bytes = static_cast<char*>(tensor.data());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    detail::store_element(bytes + i * size_of(dtype), dtype,
                          detail::convert(numbers[i % numbers.size()], dtype));
  }
  return tensor;
}

std::string text_of(const Tensor& tensor) {
  return text_of_bits(download(tensor).bits, tensor.dtype());
}

std::vector<double> doubles_of(const Tensor& tensor) {
  std::vector<double> numbers;
  for (const uint64_t bits : download(tensor).bits) {
    numbers.push_back(detail::to_double(bits, tensor.dtype()));
  }
  return numbers;
}

std::vector<Tensor> LanguageTest::on_device(std::vector<Tensor> tensors) const {
  for (Tensor& tensor : tensors) tensor = tensor.to(device());
  return tensors;
}

std::vector<Tensor> LanguageTest::call(const Kernel& kernel, const std::vector<Tensor>& inputs,
                                       const Numbers& vars, const CallOptions& options) const {
  std::vector<Tensor> outputs = kernel(on_device(inputs), vars, options);
  for (Tensor& output : outputs) output = output.to(Device::cpu());
  return outputs;
}

std::string LanguageTest::run(const Kernel& kernel, const std::vector<Tensor>& inputs,
                              const Numbers& vars, const CallOptions& options) const {
  std::string text;
  for (const Tensor& output : call(kernel, inputs, vars, options)) text += " | " + text_of(output);
  return text.substr(3);
}

std::string LanguageTest::each(const Kernel& kernel, DType dtype,
                               const std::vector<Numbers>& columns, const Numbers& vars) const {
  constexpr int64_t kRepeats = 131;
  const int64_t length = std::ssize(columns[0]);
  std::vector<Tensor> inputs;
  inputs.reserve(columns.size());
  for (const Numbers& column : columns) {
    inputs.push_back(tensor_of(dtype, {kRepeats * length}, column));
  }
  std::string text;
  for (const Tensor& output : call(kernel, inputs, vars)) {
    const std::vector<uint64_t> bits = download(output).bits;
    const auto repeat = [&](int64_t number) {
      return text_of_bits(std::span(bits).subspan(number * length, length), output.dtype());
    };
    text += " | " + repeat(0);
    for (int64_t number = 1; number < kRepeats; ++number) {
      if (repeat(number) == repeat(0)) continue;
      return fmt::format("{}, but repeat {} gives {}", repeat(0), number, repeat(number));
    }
  }
  return text.substr(3);
}

}  // namespace tiledag::test
