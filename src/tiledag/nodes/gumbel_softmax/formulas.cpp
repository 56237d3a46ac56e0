#include <tiledag/nodes/gumbel_softmax/formulas.h>

#include <cmath>

#include <tiledag/dag/math/functions.h>

namespace tiledag::detail::gumbel {

using numerics::Expr;

namespace {

/// Up to this, 1 / tau is one normal number, and exp(-largest / tau) is 0.
double most_plain_tau(DType dtype) { return dtype == DType::f32 ? 0x1p100 : 0x1p1000; }

}  // namespace

Expr noise_of(Expr bits, DType dtype) {
  // The leading bits as the fraction of a float in [1, 2), less 1, plus half a step. It is exact.
  const Expr above_one = bitcast(bits >> (32 - numerics::kMantissaBits) | 0x3F80'0000, DType::f32);
  const Expr u = above_one - (1 - 0x1p-24);
  return cast(-log_of_normal(-log_of_normal(u)), dtype);
}

std::array<Expr, 2> inverse_factors(Expr tau, DType dtype) {
  const double most = most_plain_tau(dtype);
  const auto inverse = [&](Expr x) {
    return 1 / cast(numerics::clamped(x, 1 / most, most), dtype);
  };
  const Expr is_tiny = tau < 1 / most;
  const Expr excess = select(is_tiny, tau * most, tau * (1 / most));
  const Expr rest = select((tau > 0) & (tau < INFINITY), inverse(excess), NAN);
  return {inverse(tau), select_rare(is_tiny | ~(tau <= most), rest, 1)};
}

FlatGraph noise_formula(DType dtype) {
  Builder builder("gumbel_noise");
  builder.output(noise_of({builder, builder.input(DType::u32, "bits")}, dtype).id(), "noise");
  return std::move(builder).finish();
}

FlatGraph sharpness_formula(DType dtype) {
  Builder builder("invert_tau");
  const Expr tau(builder, builder.input(DType::f64, "tau"));
  const auto [first, second] = inverse_factors(tau, dtype);
  const Expr is_huge = tau > most_plain_tau(dtype);
  builder.output(first.id(), "first");
  builder.output(select(is_huge, second * 4, second).id(), "second");
  builder.output(select(is_huge, first.like(0.25), 1).id(), "scale");
  return std::move(builder).finish();
}

FlatGraph weight_formula(DType dtype, Weights weights) {
  Builder builder("weigh");
  builder.graph().fast_math = weights == Weights::fast;
  const Expr score(builder, builder.input(dtype, "score"));
  const Expr peak(builder, builder.input(dtype, "peak"));
  const Expr first(builder, builder.input(dtype, "first"));
  const Expr second(builder, builder.input(dtype, "second"));
  const Expr gap = score - peak;
  const Expr power = gap * first * second;
  const Expr weight = weights == Weights::only_for_winner
                          ? select(gap < 0, 0, gap + (second - second + 1))
                      : weights == Weights::fast || dtype == DType::f64
                          ? numerics::emit(Op::exp, {power})
                          : exp(power, numerics::Precision::full, {.high = 0});
  builder.output(weight.id(), "weight");
  return std::move(builder).finish();
}

FlatGraph scales_formula(DType dtype) {
  Builder builder("scales_of_row");
  const Expr total(builder, builder.input(dtype, "total"));
  const Expr one = select(total > 0, total.like(1), NAN);
  builder.output((one / total).id(), "inverse");
  builder.output(one.id(), "one");
  builder.output((one - 1).id(), "zero");
  return std::move(builder).finish();
}

}  // namespace tiledag::detail::gumbel
