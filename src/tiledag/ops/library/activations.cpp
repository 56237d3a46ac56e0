// Activations, as DAG types. To start an operator of your own, copy one with the aliases above it.
// A Select also decides where the gradient goes, so each is written with PyTorch's side of a kink.

#include <type_traits>

#include <tiledag/dag/gradients/adjoint.h>
#include <tiledag/ops/framework/operands.h>
#include <tiledag/ops/library.h>

namespace tiledag::detail {
namespace activations {

/// What T is computed in.
template <class T>
using Wide = std::conditional_t<is_narrow_float(dtype_of<T>), float, T>;
template <class T, int kIndex = 0>
using Load =
    Bind<Vec::Cast<Wide<T>, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Placeholder::In<kIndex, T>>>;
template <class T, class Y>
using Store = DAGSch<Elems<
    Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Bind<Vec::Cast<T, Wide<T>, Round::RINT>, Y>>>>;
template <class W, Cmp::Mode kRelation, class A, class B>
using Is = Bind<Vec::Compare<bool, W, kRelation>, A, B>;
template <class W, class Mask, class A, class B>
using Where = Bind<Vec::Select<bool, W, SelectMode::TENSOR_TENSOR>, Mask, A, B>;

// clang-format off

/// x <= threshold ? value : x
template <class T, class W = Wide<T>>
struct Threshold {
  using X     = Load<T>;
  using Y     = Where<W, Is<W, Cmp::LE, X, Placeholder::Var<W, 0>>, Placeholder::Var<W, 1>, X>;
  using OpDag = Store<T, Y>;
};

template <class T, class W = Wide<T>>
struct Hardtanh {
  using X      = Load<T>;
  using Low    = Placeholder::Var<W, 0>;
  using High   = Placeholder::Var<W, 1>;
  using Capped = Where<W, Is<W, Cmp::GE, X, High>, High, X>;
  using OpDag  = Store<T, Where<W, Is<W, Cmp::LE, X, Low>, Low, Capped>>;
};

/// x > 0 ? x : x * slope, where the slope is a second input, or a number.
template <class T, class W = Wide<T>>
struct Prelu {
  using X     = Load<T>;
  using Leak  = Bind<Vec::Mul<W>, X, Load<T, 1>>;
  using OpDag = Store<T, Where<W, Is<W, Cmp::GT, X, MAKE_CONST(W, 0)>, X, Leak>>;
};

/// x > 0 ? x * scale : expm1(x / width) * depth
template <class T, class W = Wide<T>>
struct Elu {
  using X      = Load<T>;
  using Rising = Bind<Vec::Muls<W>, X, Placeholder::Var<W, 0>>;
  using Curve  = Bind<Vec::Expm1<W>, Bind<Vec::Divs<W>, X, Placeholder::Var<W, 1>>>;
  using Flat   = Bind<Vec::Muls<W>, Curve, Placeholder::Var<W, 2>>;
  using OpDag  = Store<T, Where<W, Is<W, Cmp::GT, X, MAKE_CONST(W, 0)>, Rising, Flat>>;
};

template <class T, class W = Wide<T>>
struct Sigmoid {
  using OpDag = Store<T, Bind<Vec::Sigmoid<W>, Load<T>>>;
};

/// min(x, 0) - log1p(exp(-|x|))
template <class T, class W = Wide<T>>
struct LogSigmoid {
  using X        = Load<T>;
  using Zero     = MAKE_CONST(W, 0);
  using Negative = Is<W, Cmp::LT, X, Zero>;
  using Small    = Bind<Vec::Exp<W>, Where<W, Negative, X, Bind<Vec::Neg<W>, X>>>;
  using Y        = Bind<Vec::Sub<W>, Where<W, Negative, X, Zero>, Bind<Vec::Log1p<W>, Small>>;
  using OpDag    = Store<T, Y>;
};

/// (max(z, 0) + log1p(exp(-|z|))) / beta, with z = beta * x. In the lower tail exp would magnify
/// the rounding of z, so what that rounding lost is put back.
template <class T, class W = Wide<T>>
struct Softplus {
  using X        = Load<T>;
  using Beta     = Placeholder::Var<W, 0>;
  using Zero     = MAKE_CONST(W, 0);
  using Z        = Bind<Vec::Muls<W>, X, Beta>;
  using MinusZ   = Bind<Vec::Neg<W>, Z>;
  using Positive = Is<W, Cmp::GT, Z, Zero>;
  using Rough    = Bind<Vec::Exp<W>, Where<W, Positive, MinusZ, Z>>;
  using InTail   = Bind<Vec::And<bool>, Is<W, Cmp::LT, Z, Zero>, Is<W, Cmp::GT, Rough, Zero>>;
  using Lost     = Where<W, InTail, Bind<Vec::FusedMulAdd<W>, MinusZ, X, Beta>, Zero>;
  using Small    = Bind<Vec::FusedMulAdd<W>, Rough, Rough, Bind<Vec::Detach<W>, Lost>>;
  using Sum      = Bind<Vec::Add<W>, Where<W, Positive, Z, Zero>, Bind<Vec::Log1p<W>, Small>>;
  using Linear   = Is<W, Cmp::GT, Z, Placeholder::Var<W, 1>>;
  using OpDag    = Store<T, Where<W, Linear, X, Bind<Vec::Divs<W>, Sum, Beta>>>;
};

/// x / (1 + |x|). The clamp keeps infinities out, and the quotient's own derivative would cancel.
template <class T, class W = Wide<T>>
struct Softsign {
  using X       = Load<T>;
  using One     = MAKE_CONST(W, 1);
  using Bounded = Bind<Vec::Mins<W>, Bind<Vec::Maxs<W>, X, MAKE_CONST(W, -0x1p60)>, MAKE_CONST(W, 0x1p60)>;
  using Y       = Bind<Vec::Div<W>, Bounded, Bind<Vec::Adds<W>, Bind<Vec::Abs<W>, Bounded>, One>>;
  using Inverse = Bind<Vec::Reciprocal<W>, Bind<Vec::Adds<W>, Bind<Vec::Abs<W>, X>, One>>;
  using OpDag   = Store<T, Bind<Vec::WithSlope<W>, Y, X, Bind<Vec::Mul<W>, Inverse, Inverse>>>;
};

template <class T, class W = Wide<T>>
struct Hardsigmoid {
  using X       = Load<T>;
  using Ramp    = Bind<Vec::Divs<W>, Bind<Vec::Adds<W>, X, MAKE_CONST(W, 3)>, MAKE_CONST(W, 6)>;
  using IsAbove = Is<W, Cmp::GE, X, MAKE_CONST(W, 3)>;
  using IsBelow = Is<W, Cmp::LE, X, MAKE_CONST(W, -3)>;
  using OpDag   = Store<T, Where<W, IsBelow, MAKE_CONST(W, 0), Where<W, IsAbove, MAKE_CONST(W, 1), Ramp>>>;
};

template <class T, class W = Wide<T>>
struct Hardswish {
  using Gate  = Hardsigmoid<T>;
  using X     = Load<T>;
  using Open  = Where<W, typename Gate::IsAbove, X, Bind<Vec::Mul<W>, X, typename Gate::Ramp>>;
  using OpDag = Store<T, Where<W, typename Gate::IsBelow, MAKE_CONST(W, -0.0), Open>>;
};

template <class T, class W = Wide<T>>
struct Hardshrink {
  using X       = Load<T>;
  using IsSmall = Is<W, Cmp::LE, Bind<Vec::Abs<W>, X>, Placeholder::Var<W, 0>>;
  using OpDag   = Store<T, Where<W, IsSmall, MAKE_CONST(W, 0), X>>;
};

template <class T, class W = Wide<T>>
struct Softshrink {
  using X      = Load<T>;
  using Shrunk = Bind<Vec::Sub<W>, X, Bind<Vec::CopySign<W>, Placeholder::Var<W, 0>, X>>;
  using OpDag  = Store<T, Where<W, typename Hardshrink<T>::IsSmall, MAKE_CONST(W, 0), Shrunk>>;
};

// clang-format on

}  // namespace activations

namespace {

/// As float_dag, where integers stay integers. Each number must then be in their range.
template <template <class...> class Dag>
Value number_dag(const Value& x, std::string_view first_name, const Value& first,
                 std::string_view second_name, const Value& second) {
  require_in_range(first_name, first, x.dtype());
  require_in_range(second_name, second, x.dtype());
  const Graph dag = dispatch(compute_dtype(x.dtype()), []<class T>() -> Graph {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) return graph_of<Dag<T>>();
    fail("it is not defined on booleans");
  });
  return splice(dag, x.dtype(), {x}, {first, second});
}

Value thresholded(const Value& x, const Value& threshold, const Value& value) {
  require_storable("value", value, x.dtype());
  return number_dag<activations::Threshold>(x, "threshold", threshold, "value", value);
}

Value hard_tanh(const Value& x, const Value& low, const Value& high) {
  require_storable("min_val", low, x.dtype(), ClampBound::lower);
  require_storable("max_val", high, x.dtype(), ClampBound::upper);
  return number_dag<activations::Hardtanh>(x, "min_val", low, "max_val", high);
}

void check_bounds(double low, double high) {
  if (low > high) fail("min_val must not be above max_val, but they are {} and {}", low, high);
}

/// A rule is on one value, so two bounds that are not written in the source need their difference.
void require_bounds(const Value& low, const Value& high) {
  const double least = known_number(low).value_or(NAN);
  const double most = known_number(high).value_or(NAN);
  check_bounds(least, most);
  const auto keep_out = [](const Value& bound, double from, double to, std::string text) {
    require_number(bound, {from, to, NumberSet::Kind::outside}, std::move(text));
  };
  const double inf = INFINITY;
  if (most < inf && std::isnan(least)) {
    keep_out(low, std::nextafter(most, inf), inf,
             fmt::format("min_val must not be above {}", most));
  } else if (least > -inf && std::isnan(most)) {
    keep_out(high, -inf, std::nextafter(least, -inf),
             fmt::format("max_val must not be below {}", least));
  } else if (!known_number(low) && !known_number(high)) {
    const Common exact({low, high}, DType::f64);
    keep_out(exact.result(exact(low) - exact(high)), std::nextafter(0.0, inf), inf,
             "min_val - max_val must not be above 0");
  }
}

/// One weight for each channel, laid along axis 1 of `x`.
Value along_channels(const Value& weight, const Value& x) {
  const int rank = weight.ndim();
  if (rank > 1) fail("weight must have 0 or 1 axes, but has {}", rank);
  if (rank == 0 || x.ndim() == 2) return weight;
  Builder& builder = builder_of({weight});
  const NodeId node = ValueAccess::node(builder, weight);
  const NodeId laid = x.ndim() < 2
                          ? builder.apply(Op::reshape_like, {node, builder.constant(DType::f32, 0)})
                          : builder.apply(Op::unsqueeze, {node}, 0, all_axes(x.ndim() - 2) << 1);
  return ValueAccess::tensor(builder, laid, weight.dtype());
}

}  // namespace

TILEDAG_OPERATOR(threshold) {
  return {.summary = "`value` where `input <= threshold`, else `input`.",
          .dtypes = kNumbers,
          .formula = thresholded,
          .example = "threshold=1 value=7"};
}

TILEDAG_OPERATOR(relu) {
  return {.summary = "`maximum(input, 0)`.", .dtypes = kNumbers, .formula = [](const Value& x) {
            return thresholded(x, 0, 0);
          }};
}

TILEDAG_OPERATOR(hardtanh) {
  return {.summary = "`clamp(input, min_val, max_val)`, with no gradient on the bounds.",
          .dtypes = kNumbers,
          .check =
              [](Arguments given) {
                if (!given[1].is_number() || !given[2].is_number()) return;
                check_bounds(as_double(given[1].number()), as_double(given[2].number()));
              },
          .formula =
              [](const Value& x, const Value& low, const Value& high) {
                require_bounds(low, high);
                return hard_tanh(x, low, high);
              },
          .example = "min_val=1 max_val=3"};
}

TILEDAG_OPERATOR(relu6) {
  return {.summary = "`hardtanh(input, 0, 6)`.", .dtypes = kNumbers, .formula = [](const Value& x) {
            return hard_tanh(x, 0, 6);
          }};
}

TILEDAG_OPERATOR(leaky_relu) {
  return {.summary = "`input` where it is positive, else `input * negative_slope`.",
          .formula = [](const Value& x, const Value& slope) {
            return float_dag<activations::Prelu>({x, slope});
          }};
}

TILEDAG_OPERATOR(prelu) {
  return {
      .summary = "`leaky_relu` with one learnt slope, or one for each channel (axis 1).",
      .check =
          [](Arguments given) {
            const Dims& shape = given[0].shape();
            const int64_t channels = shape.size() < 2 ? 1 : shape[1];
            const int64_t count = given[1].shape().empty() ? 1 : given[1].shape()[0];
            if (count == 1 || count == channels) return;
            fail("weight must have 1 element or one for each of the {} channels of {}, but has {}",
                 channels, to_string(shape), count);
          },
      .formula =
          [](const Value& x, const Value& weight) {
            // Inside a fused function, several weights would broadcast a single channel.
            const Value y = float_dag<activations::Prelu>({x, along_channels(weight, x)});
            return shown_as(shaped_by(Op::check_shape, y, x), y.dtype());
          },
      .example = "input=3x5x37 weight=5"};
}

TILEDAG_OPERATOR(elu) {
  return {.summary = "`input` where it is positive, else `alpha * expm1(input)`.",
          .formula = [](const Value& x, const Value& alpha) {
            return float_dag<activations::Elu>({x}, {1, 1, alpha});
          }};
}

TILEDAG_OPERATOR(selu) {
  return {.summary = "`1.0507 * elu(input, 1.6733)`, which keeps a mean of 0 and a variance of 1.",
          .formula = [](const Value& x) {
            constexpr double kScale = 1.0507009873554804934;
            constexpr double kAlpha = 1.6732632423543772848;
            return float_dag<activations::Elu>({x}, {kScale, 1, kScale * kAlpha});
          }};
}

TILEDAG_OPERATOR(celu) {
  return {.summary = "`input` where it is positive, else `alpha * expm1(input / alpha)`.",
          .rules = {{"alpha", {0, 0, NumberSet::Kind::outside}, "other than 0"}},
          .formula = [](const Value& x, const Value& alpha) {
            return float_dag<activations::Elu>({x}, {1, alpha, alpha});
          }};
}

TILEDAG_OPERATOR(sigmoid) {
  return {.summary = "`1 / (1 + exp(-input))`.",
          .dtypes = kAnyDType,
          .formula = [](const Value& x) { return float_dag<activations::Sigmoid>({x}); }};
}

TILEDAG_OPERATOR(logsigmoid) {
  return {.summary = "`log(sigmoid(input))`.",
          .formula = [](const Value& x) { return float_dag<activations::LogSigmoid>({x}); }};
}

TILEDAG_OPERATOR(softplus) {
  return {
      .summary = "`log1p(exp(beta * input)) / beta`, or `input` where `beta * input > threshold`.",
      .formula = [](const Value& x, const Value& beta, const Value& threshold) {
        return float_dag<activations::Softplus>({x}, {beta, threshold});
      }};
}

TILEDAG_OPERATOR(softsign) {
  return {.summary = "`input / (1 + abs(input))`.",
          .dtypes = kNumbers,
          .formula = [](const Value& x) { return float_dag<activations::Softsign>({x}); }};
}

TILEDAG_OPERATOR(hardsigmoid) {
  return {.summary = "`clamp((input + 3) / 6, 0, 1)`.",
          .formula = [](const Value& x) { return float_dag<activations::Hardsigmoid>({x}); }};
}

TILEDAG_OPERATOR(hardswish) {
  return {.summary = "`input * hardsigmoid(input)`.",
          .formula = [](const Value& x) { return float_dag<activations::Hardswish>({x}); }};
}

TILEDAG_OPERATOR(hardshrink) {
  return {.summary = "0 where `abs(input) <= lambd`, else `input`.",
          .formula = [](const Value& x, const Value& lambda) {
            return float_dag<activations::Hardshrink>({x}, {lambda});
          }};
}

TILEDAG_OPERATOR(softshrink) {
  return {.summary = "`input`, moved toward 0 by `lambd`, but not past it.",
          .rules = {not_negative("lambd")},
          .formula = [](const Value& x, const Value& lambda) {
            return float_dag<activations::Softshrink>({x}, {lambda});
          }};
}

}  // namespace tiledag::detail
