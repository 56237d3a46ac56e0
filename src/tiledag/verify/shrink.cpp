#include <tiledag/verify/shrink.h>

#include <algorithm>
#include <cmath>

#include <tiledag/dag/numbers/element.h>

namespace tiledag::detail::verify {
namespace {

double size_of_element(uint64_t bits, DType dtype) {
  const ExactNumber number = decode(bits, dtype);
  const double sign = number.negative ? 0.25 : 0;
  if (number.kind == ExactNumber::nan) return bits == format_of(dtype).nan() ? 9 : 10;
  if (number.kind == ExactNumber::infinite) return 8 + sign;
  if (number.significand == 0) return number.negative ? 1.5 : 0;
  const double height = std::log2(static_cast<double>(number.significand)) + number.exponent;
  const auto digits =
      static_cast<int>(std::bit_width(number.significand)) - std::countr_zero(number.significand);
  return (is_float(dtype) ? digits : 1) + (height < 0 ? -1.25 * height : height) + sign;
}

/// Smaller values than `bits`, the smallest first.
std::vector<uint64_t> smaller_values(uint64_t bits, DType dtype, std::vector<uint64_t> values) {
  for (const double simple : {0.0, 1.0, -1.0, 2.0, 3.0, 0.5, double{NAN}}) {
    values.push_back(convert(simple, dtype));
  }
  const ExactNumber number = decode(bits, dtype);
  if (is_float(dtype)) {
    const FloatFormat format = format_of(dtype);
    values.push_back(bits & ~format.sign_bit());
    for (int place = 0; place < format.mantissa_bits; ++place) {
      values.push_back(bits & ~(uint64_t{1} << place));
      values.push_back(bits & ~((uint64_t{2} << place) - 1));
    }
    const double value = to_double(bits, dtype);
    for (int shift = 1; shift < 1024; shift *= 2) {
      values.push_back(convert(std::ldexp(value, std::abs(value) > 1 ? -shift : shift), dtype));
    }
  } else {
    const uint64_t whole = number.significand << number.exponent;
    values.push_back(whole & all_ones(dtype));
    for (int place = 0; place < bits_of(dtype); ++place) {
      const uint64_t bit = uint64_t{1} << place;
      for (const uint64_t less : {whole & ~bit, whole >> place, whole >> place | 1, whole - bit}) {
        values.push_back((number.negative ? 0 - less : less) & all_ones(dtype));
      }
    }
  }
  std::vector<std::pair<double, uint64_t>> sized;
  const double own = size_of_element(bits, dtype);
  for (const uint64_t value : values) {
    if (const double size = size_of_element(value, dtype); size < own)
      sized.emplace_back(size, value);
  }
  std::ranges::sort(sized);
  sized.erase(std::unique(sized.begin(), sized.end()), sized.end());
  values.clear();
  for (const auto& [size, value] : sized) values.push_back(value);
  return values;
}

class Shrinker {
 public:
  Shrinker(const Space& space, Case values, const Magnitudes& magnitudes,
           const std::function<bool(const Case&)>& shows)
      : space_(space),
        best_(std::move(values)),
        magnitudes_(magnitudes),
        shows_(shows),
        tries_left_(
            std::clamp<int64_t>((int64_t{1} << 22) / space.elements_in_a_case(), 48, 3000)) {}

  Case run() && {
    for (size_t i = 0; i < best_.size(); ++i) fill_in_halves(i, 0, best_[i].bits.size());
    for (bool improved = true; improved && tries_left_ > 0;) {
      improved = false;
      for (size_t i = 0; i < best_.size(); ++i) {
        for (size_t element = 0; element < best_[i].bits.size() && tries_left_ > 0; ++element) {
          while (shrink_element(i, element)) improved = true;
        }
      }
    }
    return std::move(best_);
  }

 private:
  bool accepts(Case candidate) {
    if (tries_left_ == 0) return false;
    for (size_t i = 0; i < candidate.size(); ++i) {
      if (space_.unknowns[i].is_var && !space_.unknowns[i].admits(candidate[i].bits[0]))
        return false;
    }
    --tries_left_;
    if (!shows_(candidate)) return false;
    best_ = std::move(candidate);
    return true;
  }

  /// Sets a run of elements to 0, or to its first, or else tries that of each half.
  void fill_in_halves(size_t i, size_t begin, size_t end) {
    if (end - begin < 2 || tries_left_ == 0) return;
    for (const uint64_t filler : {uint64_t{0}, best_[i].bits[begin]}) {
      Case candidate = best_;
      std::fill(&candidate[i].bits[begin], candidate[i].bits.data() + end, filler);
      if (candidate[i].bits == best_[i].bits || accepts(std::move(candidate))) return;
    }
    fill_in_halves(i, begin, (begin + end) / 2);
    fill_in_halves(i, (begin + end) / 2, end);
  }

  /// Equal elements may have to stay equal, so they are first changed together.
  bool shrink_element(size_t i, size_t element) {
    const uint64_t old = best_[i].bits[element];
    const DType dtype = best_[i].dtype;
    if (old == 0) return false;
    for (const uint64_t value : smaller_values(old, dtype, landmarks_in(dtype, space_.landmarks))) {
      if (tries_left_ == 0) break;
      if (!magnitudes_.admit(value, dtype)) continue;
      Case together = best_;
      int64_t equals = 0;
      for (Elements& other : together) {
        if (!is_representable(old, dtype, other.dtype) ||
            !is_representable(value, dtype, other.dtype))
          continue;
        equals += std::ranges::count(other.bits, convert(old, dtype, other.dtype));
        std::ranges::replace(other.bits, convert(old, dtype, other.dtype),
                             convert(value, dtype, other.dtype));
      }
      if (equals > 1 && together[i].bits[element] == value && accepts(std::move(together)))
        return true;
      Case alone = best_;
      alone[i].bits[element] = value;
      if (accepts(std::move(alone))) return true;
    }
    return false;
  }

  const Space& space_;
  Case best_;
  const Magnitudes& magnitudes_;
  const std::function<bool(const Case&)>& shows_;
  int64_t tries_left_;
};

}  // namespace

double size_of_case(const Case& values) {
  double size = 0;
  for (const Elements& elements : values) {
    for (const uint64_t bits : elements.bits) size += size_of_element(bits, elements.dtype);
  }
  return size;
}

std::optional<Case> confirmed_and_shrunk(const Space& space, const Case& values,
                                         const Magnitudes& magnitudes,
                                         const std::function<bool(const Case&, Engine)>& shows) {
  if (!shows(values, Engine::interpreter)) return std::nullopt;
  const auto quickly = [&](const Case& each) { return shows(each, Engine::compiled); };
  Case small = Shrinker(space, values, magnitudes, quickly).run();
  if (shows(small, Engine::interpreter)) return small;
  // It drifted to what only compiled code shows, such as the order of a sum.
  const auto surely = [&](const Case& each) {
    return quickly(each) && shows(each, Engine::interpreter);
  };
  return Shrinker(space, values, magnitudes, surely).run();
}

}  // namespace tiledag::detail::verify
