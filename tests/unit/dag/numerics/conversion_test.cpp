#include <cmath>
#include <set>

#include <fmt/core.h>

#include "machines.h"

namespace tiledag::test {
namespace {

using detail::kDTypes;

constexpr Round::Mode kRoundingModes[] = {Round::RINT,  Round::FLOOR, Round::CEIL,
                                          Round::ROUND, Round::TRUNC, Round::ODD};

/// The numbers where a conversion to `to` changes its mind: its values and the ties between them.
std::vector<long double> turning_points(DType to, size_t random_count) {
  Bits codes = edge_elements(to);
  for (const uint64_t code : random_elements(to, random_count, 7)) codes.push_back(code);
  std::vector<long double> points;
  for (const uint64_t code : codes) {
    const long double value = real_value(code, to);
    const long double step = code == 0 ? real_value(1, to) : value - real_value(code - 1, to);
    if (!std::isfinite(step)) continue;
    points.insert(points.end(), {value, value - step / 2, value + step / 2, value + step});
  }
  return points;
}

/// Elements of a wide dtype, at and beside the turning points of every dtype.
Bits boundary_elements(DType from, size_t random_count) {
  std::vector<long double> points;
  for (const auto& target : kDTypes) {
    const std::vector<long double> more = turning_points(target.dtype, random_count);
    points.insert(points.end(), more.begin(), more.end());
  }
  const uint64_t mask = ~uint64_t{0} >> (64 - detail::bits_of(from));
  std::set<uint64_t> elements;
  for (const uint64_t bits : nearest_bits(points, from)) {
    elements.insert({(bits - 1) & mask, bits, (bits + 1) & mask});
  }
  for (const uint64_t bits : edge_elements(from)) elements.insert(bits);
  return {elements.begin(), elements.end()};
}

class Conversion : public OnEachMachine {
 protected:
  /// To every dtype in every mode. It takes two graphs, to stay within the limit on operands.
  static void expect_one_rounding(DType from, const Bits& elements) {
    const std::span<const detail::DTypeInfo> targets = kDTypes;
    expect_one_rounding(from, elements, targets.first(6));
    expect_one_rounding(from, elements, targets.subspan(6));
  }

  static void expect_one_rounding(DType from, const Bits& elements,
                                  std::span<const detail::DTypeInfo> targets) {
    detail::Builder builder("conversions");
    const detail::NodeId x = builder.input(from);
    Columns expected;
    for (const auto& target : targets) {
      std::vector<Neighbours> neighbours;
      for (const uint64_t bits : elements)
        neighbours.emplace_back(real_value(bits, from), target.dtype);
      for (const Round::Mode mode : kRoundingModes) {
        const std::string_view mode_name = mode_names(detail::ModeKind::round)[mode];
        builder.output(builder.cast(x, target.dtype, mode),
                       fmt::format("{}_{}", target.name, mode_name));
        Bits& column = expected.emplace_back();
        for (const Neighbours& pair : neighbours) column.push_back(pair.rounded(mode));
      }
    }
    const detail::FlatGraph graph = std::move(builder).finish();
    expect_same_outputs(graph, {elements}, run(graph, {elements}), expected);
  }

  static long double converted(DType from, uint64_t bits, DType to) {
    detail::Builder builder("conversion");
    builder.output(builder.cast(builder.input(from), to));
    return real_value(run(std::move(builder).finish(), {{bits}})[0][0], to);
  }
  static long double converted(long double value, DType from, DType to) {
    return converted(from, nearest_bits(value, from), to);
  }
};
TILEDAG_ON_EACH_MACHINE(Conversion);

TEST_P(Conversion, OfEvery8BitValueRoundsOnce) {
  for (const auto& source : kDTypes) {
    if (source.size == 1) expect_one_rounding(source.dtype, every_element(source.dtype));
  }
}

TEST_P(Conversion, Of16BitValuesRoundsOnce) {
  for (const auto& source : kDTypes) {
    if (source.size != 2) continue;
    Bits elements = every_element(source.dtype, is_quick() ? 1 : 61);
    for (const uint64_t edge : edge_elements(source.dtype)) elements.push_back(edge);
    expect_one_rounding(source.dtype, elements);
  }
}

TEST_P(Conversion, OfWideValuesRoundsOnceAtEveryKindOfBoundary) {
  for (const auto& source : kDTypes) {
    if (source.size < 4) continue;
    expect_one_rounding(source.dtype, boundary_elements(source.dtype, is_quick() ? 300 : 8));
  }
}

TEST_P(Conversion, GivesTheValuesThatShortcutsMiss) {
  EXPECT_EQ(converted(1 + 0x1p-11 + 0x1p-30, DType::f64, DType::f16), 1.0009765625);
  EXPECT_EQ(converted(0x1p60L + 0x1p52L + 1, DType::i64, DType::bf16), 0x1p60 + 0x1p53);
  EXPECT_EQ(converted(1.01171875, DType::f32, DType::bf16), 1.015625);
  EXPECT_TRUE(std::isnan(converted(DType::f32, 0x7F80'0001, DType::bf16)));
  EXPECT_EQ(converted(5e9, DType::f32, DType::i32), 2147483647);
  EXPECT_EQ(converted(NAN, DType::f32, DType::i32), 0);
  EXPECT_EQ(converted(300, DType::f32, DType::u8), 255);
  EXPECT_EQ(converted(-INFINITY, DType::f32, DType::f8e4m3), -448);
}

}  // namespace
}  // namespace tiledag::test
