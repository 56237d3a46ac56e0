#include <tiledag/nodes/gumbel_softmax/rows.h>

#include <algorithm>
#include <vector>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/nodes/gumbel_softmax/node.h>

namespace tiledag::detail::gumbel {
namespace {

/// The runs of axes for Slot::regrouped.
std::vector<Dims> runs_of_axes(const NodeStep& step) {
  const Slot& x = step.loads[kX];
  if (x.rank() == 0) return {Dims(), Dims()};
  const size_t place_axis = axis_of(step.site);
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != place_axis && x.shape[axis] > 1) axes.push_back(axis);
  }
  std::ranges::sort(axes, {}, [&](size_t axis) { return std::pair(-x.spacing(axis), axis); });

  const Dims stream = row_major_strides(x.shape);
  const auto merges = [&](size_t outer, size_t inner) {
    return x.merges(outer, inner) && step.store().merges(outer, inner) &&
           (step.loads.size() > kNoise ? step.loads[kNoise].merges(outer, inner)
                                       : stream[outer] == stream[inner] * x.shape[inner]);
  };
  std::vector<Dims> runs;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (i == 0 || !merges(axes[i - 1], axes[i])) runs.emplace_back();
    runs.back().push_back(static_cast<int64_t>(axes[i]));
  }
  if (runs.empty()) runs.emplace_back();

  // Vectors may run from row to row, which takes a few neighbours, or long rows.
  constexpr int64_t kEnoughNeighbours = 4;
  constexpr int64_t kEnoughElements = 24;
  const auto extent_of = [&](const Dims& run) {
    int64_t extent = 1;
    for (const int64_t axis : run) extent *= x.shape[axis];
    return extent;
  };
  const int64_t neighbours = extent_of(runs.back());
  const bool interleave = neighbours > 1 && x.spacing(axes.back()) < x.spacing(place_axis);
  if (neighbours < kEnoughNeighbours &&
      !(interleave && neighbours * x.shape[place_axis] >= kEnoughElements)) {
    const auto longest = std::ranges::max_element(runs, {}, extent_of);
    std::rotate(longest, longest + 1, runs.end());
  }
  runs.push_back({static_cast<int64_t>(place_axis)});
  return runs;
}

}  // namespace

Rows::Rows(const NodeStep& step)
    : dtype(step.site.dtypes[kX]),
      is_hard(gumbel::is_hard(step.site)),
      needs_winner(is_hard && step.store().uses_result(kY)),
      needs_soft(!needs_winner || step.store().uses_result(kSoft)),
      weights(!needs_soft        ? Weights::only_for_winner
              : step.fast_math() ? Weights::fast
                                 : Weights::exact) {
  const std::vector<Dims> runs = runs_of_axes(step);
  x = step.loads[kX].regrouped(runs);
  if (step.loads.size() > kNoise) noise = step.loads[kNoise].regrouped(runs);
  store = step.store().regrouped(runs);
  const Dims stream = row_major_strides(step.store().shape);
  for (const Dims& run : runs)
    stream_strides.push_back(run.empty() ? 0 : stream[run[run.size() - 1]]);
}

int64_t Rows::batches() const { return element_count(x.shape) / neighbours() / length(); }

bool Rows::lies_along_rows(const Slot& slot) const {
  return slot.spacing(place_axis()) < slot.spacing(row_axis());
}

}  // namespace tiledag::detail::gumbel
