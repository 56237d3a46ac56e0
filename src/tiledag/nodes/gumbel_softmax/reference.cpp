#include <tiledag/nodes/gumbel_softmax/reference.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include <tiledag/dag/numbers/element.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/gumbel_softmax/formulas.h>
#include <tiledag/nodes/gumbel_softmax/node.h>

namespace tiledag::detail::gumbel {
namespace {

Elements drawn_noise(std::span<const Elements> operands) {
  Builder builder("gumbel_noise");
  const NodeId index = builder.input(DType::u64);
  const NodeId seed = builder.constant_bits(DType::u64, operands[kSeed].bits[0]);
  const NodeId bits = builder.apply(Op::random_bits, {seed, index});
  builder.output(noise_of({builder, bits}, operands[kX].dtype).id());

  Elements indices = {DType::u64, operands[kX].shape, operands[kX].bits};
  uint64_t next = operands[kOffset].bits[0];
  for (uint64_t& each : indices.bits) each = next++;
  return interpret(std::move(builder).finish(), {&indices, 1})[0];
}

}  // namespace

void evaluate_plainly(const NodeSite& site, std::span<const Elements> operands,
                      std::span<Elements> results) {
  const Elements& x = operands[kX];
  if (x.bits.empty()) return;
  const Elements noise = operands.size() > kNoise ? operands[kNoise] : drawn_noise(operands);
  const double given = to_double(operands[kTau].bits[0], DType::f64);
  const double tau = given > 0 && std::isfinite(given) ? given : NAN;
  // A difference that overflows would still have a weight.
  const double scale = tau > 1e30 ? 0.25 : 1;
  const int64_t length = x.shape.empty() ? 1 : x.shape[axis_of(site)];
  const int64_t stride = x.shape.empty() ? 1 : row_major_strides(x.shape)[axis_of(site)];
  const auto rounded = [&](double value) { return to_double(convert(value, x.dtype), x.dtype); };

  std::vector<double> scores(length);
  for (int64_t row = 0; row < std::ssize(x.bits) / length; ++row) {
    const auto at = [&](int64_t place) {
      return (row / stride * length + place) * stride + row % stride;
    };
    for (int64_t i = 0; i < length; ++i) scores[i] = to_double(x.bits[at(i)], x.dtype) * scale;
    const double largest = std::ranges::max(scores);
    for (int64_t i = 0; i < length; ++i)
      scores[i] =
          rounded(rounded(scores[i] - largest) + to_double(noise.bits[at(i)], x.dtype) * scale);

    const int64_t winner = std::ranges::max_element(scores) - scores.begin();
    const auto weight = [&](int64_t i) {
      return std::exp((scores[i] - scores[winner]) / tau / scale);
    };
    long double total = 0;
    for (int64_t i = 0; i < length; ++i) total += weight(i);
    for (int64_t i = 0; i < length; ++i) {
      const auto soft = static_cast<double>(weight(i) / total);
      const double hard = std::isnan(soft) ? soft : static_cast<double>(i == winner);
      results[kY].bits[at(i)] = convert(is_hard(site) ? hard : soft, x.dtype);
      results[kSoft].bits[at(i)] = convert(soft, x.dtype);
    }
  }
}

}  // namespace tiledag::detail::gumbel
