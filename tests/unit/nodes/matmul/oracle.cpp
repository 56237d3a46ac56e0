#include "oracle.h"

#include <fmt/format.h>

#include <cmath>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/tiledag.h>

namespace tiledag::test {
namespace {

/// For each element of `shape`, the element of a tensor of shape `from` that is broadcast to it.
std::vector<int64_t> sources(const Dims& from, const Dims& shape) {
  Dims strides = detail::filled_dims(shape.size(), 0);
  const Dims own = detail::row_major_strides(from);
  for (size_t axis = 0; axis < from.size(); ++axis)
    strides[shape.size() - from.size() + axis] = from[axis] == 1 ? 0 : own[axis];
  std::vector<int64_t> offsets;
  detail::for_each_offset(shape, strides, [&](int64_t offset) { offsets.push_back(offset); });
  return offsets;
}

Exact zeros_of(const Dims& shape, int64_t terms) {
  const std::vector<long double> zeros(detail::element_count(shape));
  return {shape, zeros, zeros, terms};
}

Dims batch_of(const Dims& shape) { return std::span(shape.data(), shape.size() - 2); }

Arrangement draw_arrangement(Choices& choices, const Dims& shape, Lying lying) {
  std::vector<size_t> order;
  for (size_t axis = shape.size(); axis-- > 0;) order.push_back(axis);
  if (lying == Lying::by_columns && order.size() > 1) std::swap(order[0], order[1]);
  const bool is_wild = lying == Lying::anyhow;
  for (size_t i = 1; i < order.size() && is_wild; ++i)
    std::swap(order[i], order[choices.below(static_cast<int64_t>(i) + 1)]);

  Arrangement arrangement = {shape, !choices.one_in(3), is_wild ? choices.below(3) : 0};
  int64_t stride = is_wild && choices.one_in(3) ? 2 : 1;
  for (const size_t axis : order) {
    arrangement.strides[axis] = is_wild && choices.one_in(4) ? -stride : stride;
    stride = stride * std::max<int64_t>(shape[axis], 1) + (is_wild ? choices.below(3) : 0);
  }
  return arrangement;
}

}  // namespace

Exact Exact::transposed() const {
  const size_t last = shape.size() - 1;
  Exact turned = {shape, {}, {}, terms};
  Dims strides = detail::row_major_strides(shape);
  std::swap(turned.shape[last - 1], turned.shape[last]);
  std::swap(strides[last - 1], strides[last]);
  detail::for_each_offset(turned.shape, strides, [&](int64_t offset) {
    turned.values.push_back(values[offset]);
    turned.magnitudes.push_back(magnitudes[offset]);
  });
  return turned;
}

Exact Exact::reshaped(const Dims& to) const { return {to, values, magnitudes, terms}; }

Exact Exact::summed_to(const Dims& to) const {
  Exact sum = zeros_of(to, terms);
  if (!sum.values.empty()) sum.terms *= static_cast<int64_t>(values.size() / sum.values.size());
  const std::vector<int64_t> targets = sources(to, shape);
  for (size_t i = 0; i < values.size(); ++i) {
    sum.values[targets[i]] += values[i];
    sum.magnitudes[targets[i]] += magnitudes[i];
  }
  return sum;
}

Exact exact_product(const Exact& x, const Exact& y) {
  const int64_t m = x.shape[x.shape.size() - 2];
  const int64_t k = x.shape.back();
  const int64_t n = y.shape.back();
  Dims shape = *detail::broadcast_shapes(batch_of(x.shape), batch_of(y.shape));
  const std::vector<int64_t> xs = sources(batch_of(x.shape), shape);
  const std::vector<int64_t> ys = sources(batch_of(y.shape), shape);
  shape.push_back(m);
  shape.push_back(n);
  Exact z = zeros_of(shape, k);
  for (size_t at = 0; at < z.values.size(); ++at) {
    const int64_t batch = static_cast<int64_t>(at) / (m * n);
    const long double* row = x.values.data() + (xs[batch] * m + at / n % m) * k;
    const long double* column = y.values.data() + ys[batch] * k * n + at % n;
    long double sum = 0;
    long double magnitude = 0;
    for (int64_t i = 0; i < k; ++i) {
      const long double term = row[i] * column[i * n];
      sum += term;
      magnitude += term < 0 ? -term : term;
    }
    z.values[at] = sum;
    z.magnitudes[at] = magnitude;
  }
  return z;
}

Exact operator*(double factor, Exact a) {
  for (long double& value : a.values) value *= factor;
  for (long double& magnitude : a.magnitudes) magnitude *= std::fabs(factor);
  return a;
}

Exact operator+(Exact a, const Exact& b) {
  const std::vector<int64_t> from = sources(b.shape, a.shape);
  for (size_t i = 0; i < a.values.size(); ++i) {
    a.values[i] += b.values[from[i]];
    a.magnitudes[i] += b.magnitudes[from[i]];
  }
  return a;
}

Sample draw_sample(Choices& choices, DType dtype, const Dims& shape, Lying lying, Device device) {
  Sample sample = {{dtype, shape, draw_arrangement(choices, shape, lying), device},
                   {shape, {}, {}}};
  detail::Elements elements = {dtype, shape, {}};
  std::mt19937_64 engine(choices.below(1 << 30));
  std::uniform_real_distribution<double> uniform(-2, 2);
  for (int64_t left = detail::element_count(shape); left > 0; --left) {
    const double value = uniform(engine) * (detail::is_float(dtype) ? 1 : 60);
    elements.bits.push_back(detail::convert(Scalar(value), dtype));
    sample.exact.values.push_back(detail::to_double(elements.bits.back(), dtype));
    sample.exact.magnitudes.push_back(std::fabs(sample.exact.values.back()));
  }
  sample.memory.write(elements);
  return sample;
}

std::string beyond_bound(const Tensor& actual, const Exact& expected) {
  if (actual.shape() != expected.shape) {
    return fmt::format("the shape is {}, not {}", to_string(actual.shape()),
                       to_string(expected.shape));
  }
  const DType dtype = actual.dtype();
  const detail::Elements elements = download(actual);
  const detail::FloatFormat format = detail::format_of(dtype);
  const long double unit = dtype == DType::f64 ? 0x1p-53 : 0x1p-24;
  for (size_t i = 0; i < elements.bits.size(); ++i) {
    const long double wanted = expected.values[i];
    const int exponent = std::max(wanted == 0 ? -9999 : std::ilogb(wanted), 1 - format.bias());
    const long double bound = std::ldexp(1.0L, exponent - format.mantissa_bits) +
                              expected.terms * unit * expected.magnitudes[i];
    const double value = detail::to_double(elements.bits[i], dtype);
    if (!(std::fabs(value - wanted) <= bound))
      return fmt::format("element {} is {}, not {} within {}", i, value, wanted, bound);
  }
  return "";
}

int64_t RandomProducts::extent() {
  // Every tile, block and vector is a multiple of one of these.
  const int64_t edge = choices.among<int64_t>({2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128});
  return edge + choices.between(-1, 1);
}

Kernel RandomProducts::steered(const Kernel& kernel) const {
  if (!registers)
    return machine == MachineSize::real ? kernel : on_machine(kernel, device, machine);
  detail::CpuTarget target = resized(this_cpu(), machine);
  target.registers = registers;
  return on_machine(kernel, target);
}

std::string RandomProducts::check_addmm(DType dtype, int64_t m, int64_t n, int64_t k, Lying x_lying,
                                        Lying y_lying) {
  static const Kernel kAddmm = fuse([](Value input, Value x, Value y, Value beta, Value alpha) {
    return ops::addmm(input, x, y, beta, alpha);
  });
  const auto any_lying = [&] {
    return static_cast<Lying>(std::max<int64_t>(choices.below(5) - 2, 0));
  };
  const Dims input_shape = choices.among<Dims>({{n}, {m, n}, {m, 1}, {1, n}, {1}, {}});
  const Sample input = draw_sample(choices, dtype, input_shape, any_lying(), device);
  const Sample x = draw_sample(choices, dtype, {m, k}, x_lying, device);
  const Sample y = draw_sample(choices, dtype, {k, n}, y_lying, device);
  const Sample out = draw_sample(choices, dtype, {m, n}, any_lying(), device);
  const double beta = choices.among({1.0, -0.625, 0.0});
  const double alpha = choices.among({1.0, 3.0, -0.875});

  const Kernel kernel = steered(kAddmm);
  if (!device.is_cuda())
    verify_for_other_hosts(kernel, {{Tensor(input), Tensor(x), Tensor(y)}, {{{Tensor(out)}}}},
                           machine);
  kernel.into({out}, {input, x, y}, {beta, alpha});
  std::string fault =
      beyond_bound(out, alpha * exact_product(x.exact, y.exact) + beta * input.exact);
  if (!out.memory.gaps_are_intact()) fault += " a gap was written";
  if (fault.empty()) return fault;
  for (const Tensor& tensor : std::initializer_list<Tensor>{input, x, y, out}) {
    fault += fmt::format("\n{}@{}", detail::describe_tensor(dtype, tensor.shape()),
                         to_string(tensor.strides()));
  }
  return fault;
}

}  // namespace tiledag::test
