// The f64 functions that the back ends take from a library, mended at the ends of their ranges.
// SLEEF overflows early in several of them, and in some it turns the least subnormals to +0.

#include <cmath>
#include <numbers>

#include <tiledag/dag/math/functions.h>

namespace tiledag::detail::numerics {
namespace {

/// Beside 1, this is nothing.
constexpr double kTinyArgument = 0x1p-60;
/// Beside this, 1 is nothing.
constexpr double kVastArgument = 0x1p500;
constexpr double kNearExpOverflow = 709;

Expr squared(Expr root) { return root * root; }

}  // namespace

Expr from_f64_library(Op op, Expr x, Expr y) {
  const Expr a = abs(x);
  Expr usual = primitive(op).arity == 1 ? emit(op, {x}) : emit(op, {x, y});
  if (op == Op::log1p || op == Op::tan || op == Op::asinh) {
    usual = select(a < kTinyArgument, x, usual);
  }
  const auto half_exp = [&] {
    const Expr root = emit(Op::exp, {a * 0.5});
    return 0.5 * root * root;
  };
  const auto log_of_double = [&] { return emit(Op::log, {a}) + std::numbers::ln2; };
  switch (op) {
    case Op::exp: return select_rare(x > kNearExpOverflow, squared(emit(op, {x * 0.5})), usual);
    case Op::sinh: return select_rare(a > kNearExpOverflow, with_sign_of(x, half_exp()), usual);
    case Op::cosh: return select_rare(a > kNearExpOverflow, half_exp(), usual);
    case Op::log1p: return select_rare(x > kVastArgument, emit(Op::log, {x}), usual);
    case Op::asinh: return select_rare(a > kVastArgument, with_sign_of(x, log_of_double()), usual);
    case Op::acosh: return select_rare(x > kVastArgument, log_of_double(), usual);
    case Op::pow: {
      const Expr in_halves = with_sign_of(usual, squared(emit(op, {a, y * 0.5})));
      const Expr may_be_early = (abs(usual) == INFINITY) & (abs(y) > 0.5);
      // Libraries disagree on whether a signalling NaN overrules these two cases.
      return select((x == 1) | (y == 0), 1, select_rare(may_be_early, in_halves, usual));
    }
    default: return usual;
  }
}

}  // namespace tiledag::detail::numerics
