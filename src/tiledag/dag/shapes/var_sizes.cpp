#include <tiledag/dag/shapes/var_sizes.h>

#include <algorithm>
#include <cstdlib>

#include <tiledag/dag/interpreter/evaluate.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail {

Places places_of(int64_t extent, int64_t start, int64_t stop, int64_t stride) {
  const int64_t before = stride < 0 ? -1 : 0;
  const auto place = [&](int64_t given) {
    return std::clamp(given < 0 ? given + extent : given, before, extent + before);
  };
  const int64_t length = (place(stop) - place(start)) * (stride < 0 ? -1 : 1);
  return {place(start), ceil_div(std::max<int64_t>(length, 0), std::abs(stride))};
}

VarSizes::Term VarSizes::add(const Node& node) {
  terms_.push_back(node);
  return static_cast<Term>(terms_.size()) - 1;
}

int VarSizes::add_position(Term start, Term stop, int64_t stride, int64_t extent, Places now) {
  const Position position = {start, stop, stride, extent, now};
  const auto known =
      static_cast<size_t>(std::ranges::find(positions_, position) - positions_.begin());
  if (known == kMostPositions) return 0;
  if (known == positions_.size()) positions_.push_back(position);
  return static_cast<int>(known) + 1;
}

bool VarSizes::hold_for(std::span<const uint64_t> values, Shifts& shifts) const {
  // This runs in every call, so it does not allocate.
  constexpr size_t kMostTerms = 512;
  if (terms_.size() > kMostTerms) return false;
  uint64_t bits[kMostTerms];
  for (size_t i = 0; i < terms_.size(); ++i) {
    const Node& node = terms_[i];
    if (node.args.size() == 0) {
      bits[i] = node.op == Op::var ? values[node.immediate] : node.immediate;
      continue;
    }
    uint64_t operands[kMaxArity] = {};
    std::ranges::transform(node.args, operands, [&](Term term) { return bits[term]; });
    bits[i] = evaluate(node, terms_[node.args[node.args.size() - 1]].dtype, operands);
  }
  const auto size = [&](Term term) { return static_cast<int64_t>(bits[term]); };
  for (const auto& [term, value] : values_) {
    if (size(term) != value) return false;
  }
  for (const auto& [term, least, most] : bounds_) {
    if (size(term) < size(least) || size(term) > size(most)) return false;
  }
  for (size_t i = 0; i < positions_.size(); ++i) {
    const Position& position = positions_[i];
    const Places places =
        places_of(position.extent, size(position.start), size(position.stop), position.stride);
    if (places.count != position.places.count) return false;
    shifts[i] = places.start - position.places.start;
  }
  return true;
}

}  // namespace tiledag::detail
