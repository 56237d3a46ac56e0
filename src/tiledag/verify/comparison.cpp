#include <tiledag/verify/comparison.h>

#include <tiledag/base/fail.h>
#include <tiledag/dag/numbers/element.h>
#include <tiledag/verify/shrink.h>
#include <tiledag/verify/wording.h>

namespace tiledag::detail::verify {

Comparison::Comparison(const Space& space, const Closed& a, const Closed& b, Zeros zeros)
    : space_(space), a_(a), b_(b), zeros_(zeros) {
  for (size_t i = 0; i < a.graph.outputs.size(); ++i) {
    const std::string& name = a.graph.outputs[i].name;
    names_.push_back(name == fmt::format("out{}", i) ? b.graph.outputs[i].name : name);
  }
}

bool Comparison::differ(const Elements& a, const Elements& b, size_t element) const {
  const uint64_t x = a.bits[element];
  const uint64_t y = b.bits[element];
  if (x == y || !is_float(a.dtype)) return x != y;
  if (zeros_ == Zeros::alike && (x | y) == format_of(a.dtype).sign_bit()) return false;
  return !is_nan_bits(x, a.dtype) || !is_nan_bits(y, a.dtype);
}

std::optional<Difference> Comparison::difference_in(const Case& values, Engine engine) const {
  const std::optional<Results> a = a_.run(values, engine);
  const std::optional<Results> b = b_.run(values, engine);
  for (size_t output = 0; a && b && output < a->size(); ++output) {
    const Elements& x = (*a)[output];
    const Elements& y = (*b)[output];
    for (size_t i = 0; i < x.bits.size(); ++i) {
      if (!differ(x, y, i)) continue;
      return Difference{values, element_name(names_[output], x.shape, i),
                        format_element(x.bits[i], x.dtype), format_element(y.bits[i], y.dtype)};
    }
  }
  return std::nullopt;
}

std::optional<Case> Comparison::smallest_in(const Case& batch, const Results& a,
                                            const Results& b) const {
  std::optional<Case> smallest;
  double least = 0;
  for (size_t output = 0; output < a.size(); ++output) {
    if (a[output].bits == b[output].bits) continue;
    for (size_t i = 0; i < a[output].bits.size(); ++i) {
      if (!differ(a[output], b[output], i)) continue;
      if (!space_.is_elementwise) return batch;
      Case one = space_.case_at(batch, i);
      const double size = size_of_case(one);
      if (smallest && size >= least) continue;
      smallest = std::move(one);
      least = size;
    }
  }
  return smallest;
}

std::optional<Difference> Comparison::confirmed(const Case& values) const {
  const std::optional<Case> small = confirmed_and_shrunk(
      space_, values, {},
      [&](const Case& each, Engine engine) { return difference_in(each, engine).has_value(); });
  return small ? difference_in(*small, Engine::interpreter) : std::nullopt;
}

bool Comparison::seems_to_differ(const Effort& effort) const {
  Sampler sampler(space_, effort);
  while (const std::optional<Case> batch = sampler.next()) {
    if (difference_in(*batch, Engine::compiled)) return true;
  }
  return false;
}

SearchOutcome Comparison::search(const Effort& effort) const {
  Sampler sampler(space_, effort);
  SearchOutcome outcome = {.difference = {}, .was_exhaustive = sampler.is_exhaustive()};
  while (const std::optional<Case> batch = sampler.next()) {
    outcome.cases += sampler.cases_in_a_batch();
    const std::optional<Results> a = a_.run(*batch, Engine::compiled);
    const std::optional<Results> b = b_.run(*batch, Engine::compiled);
    if (!a || !b) {
      ++outcome.refused;
    } else if (const std::optional<Case> found = smallest_in(*batch, *a, *b)) {
      outcome.difference = confirmed(*found);
      if (outcome.difference) break;
      ++outcome.unconfirmed;
    }
  }
  return outcome;
}

}  // namespace tiledag::detail::verify
