#include <tiledag/dag/formulas/exact_compare.h>

#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail {

NodeId compare_integer_with_number(Builder& builder, Cmp::Mode relation, NodeId integer,
                                   NodeId number) {
  const DType dtype = builder.dtype(integer);
  if (is_float(builder.dtype(number)) && bits_of(builder.dtype(number)) <= bits_of(dtype)) {
    number = builder.cast(number, DType::f64);  // so that the integers' range is finite in it
  }
  if (is_narrow_float(builder.dtype(number))) number = builder.cast(number, DType::f32);
  if (builder.dtype(number) == DType::boolean) number = builder.cast(number, DType::u8);
  const DType number_dtype = builder.dtype(number);

  const auto compare = [&](Cmp::Mode mode, NodeId a, NodeId b) {
    return builder.apply(Op::compare, {a, b}, mode);
  };
  const auto both = [&](NodeId a, NodeId b) { return builder.apply(Op::bit_and, {a, b}); };
  const auto either = [&](NodeId a, NodeId b) { return builder.apply(Op::bit_or, {a, b}); };
  // An end of the integers' range, moved inward where the number's dtype lacks it.
  const auto compare_with_end = [&](Cmp::Mode mode, uint64_t end) {
    const uint64_t bits = convert(end, dtype, number_dtype, Round::TRUNC);
    return compare(mode, number, builder.constant_bits(number_dtype, bits));
  };
  const auto lowest = [&](Cmp::Mode mode) { return compare_with_end(mode, lowest_bits(dtype)); };
  const auto highest = [&](Cmp::Mode mode) { return compare_with_end(mode, highest_bits(dtype)); };

  // Both saturate. Each test against an end is false for NaN.
  const NodeId floor = builder.cast(number, dtype, Round::FLOOR);
  const NodeId ceil = builder.cast(number, dtype, Round::CEIL);
  const NodeId is_ordered = compare(Cmp::EQ, number, number);
  switch (relation) {
    case Cmp::LE: return both(compare(Cmp::LE, integer, floor), lowest(Cmp::GE));
    case Cmp::GE: return both(compare(Cmp::GE, integer, ceil), highest(Cmp::LE));
    case Cmp::GT:
      return both(either(compare(Cmp::GT, integer, floor), lowest(Cmp::LT)), is_ordered);
    case Cmp::LT:
      return both(either(compare(Cmp::LT, integer, ceil), highest(Cmp::GT)), is_ordered);
    default: break;
  }
  const NodeId is_in_range = both(lowest(Cmp::GE), highest(Cmp::LE));
  const NodeId equal =
      both(compare(Cmp::EQ, integer, floor), both(is_in_range, compare(Cmp::EQ, floor, ceil)));
  return relation == Cmp::EQ ? equal : builder.apply(Op::bit_not, {equal});
}

Cmp::Mode mirrored(Cmp::Mode relation) {
  switch (relation) {
    case Cmp::LT: return Cmp::GT;
    case Cmp::GT: return Cmp::LT;
    case Cmp::LE: return Cmp::GE;
    case Cmp::GE: return Cmp::LE;
    default: return relation;
  }
}

}  // namespace tiledag::detail
