#include <tiledag/nodes/max_pool/layout.h>

#include <algorithm>

#include <fmt/core.h>

namespace tiledag::detail::pool {
namespace {

PoolAxis simplest(const PoolAxis& axis) {
  constexpr int64_t kSmallWindow = 4;
  if (axis.is_unit()) return {};
  if (!axis.is_adaptive) {
    const bool covers_all = axis.output == 1 && axis.window(0).count == axis.input;
    return covers_all ? PoolAxis{axis.input, 1, true} : axis;
  }
  const int64_t size = axis.input / axis.output;
  if (axis.output == 1 || axis.input % axis.output != 0 || size > kSmallWindow) return axis;
  return {axis.input, axis.output, false, size, size};
}

}  // namespace

PoolLayout::PoolLayout(const NodeStep& step, const Geometry& written, size_t leader)
    : geometry(written), dtype(step.site.dtypes[0]) {
  for (size_t i = 0; i < step.loads.size(); ++i) {
    if (step.definition->signature.operands[i].kind == NodeOperandKind::tensor)
      slots.push_back(step.loads[i]);
  }
  slots.push_back(step.store());

  const size_t rank = geometry.input_shape.size();
  std::vector<Dims> runs = {{}, {0}, {}, {rank - 2}, {rank - 1}};
  if (geometry.spatial_rank == 3) runs[kDepth] = {rank - 3};
  if (rank == geometry.spatial_rank + 2) {
    if (std::ranges::all_of(slots, [](const Slot& slot) { return slot.merges(0, 1); })) {
      runs[kPlanes] = {0, 1};
    } else {
      const bool batch_is_closer = slots[leader].spacing(0) < slots[leader].spacing(1);
      runs[kGroups] = {batch_is_closer ? 1 : 0};
      runs[kPlanes] = {batch_is_closer ? 0 : 1};
    }
  }
  for (Slot& slot : slots) slot = slot.regrouped(runs);
  groups = slots[0].shape[kGroups];
  planes = slots[0].shape[kPlanes];

  auto& axes = geometry.axes;
  std::ranges::transform(axes, axes.begin(), simplest);
  const auto is_whole = [](const PoolAxis& axis) {
    return axis.is_unit() || (axis.is_adaptive && axis.output == 1);
  };
  const auto is_flat = [](const Slot& slot) { return with_flat_planes(slot).has_value(); };
  if (std::ranges::all_of(axes, is_whole) && std::ranges::all_of(slots, is_flat)) {
    axes = {PoolAxis(), PoolAxis(), simplest({geometry.input_plane(), 1, true})};
    for (Slot& slot : slots) slot = *with_flat_planes(slot);
  }

  const Slot& lead = slots[leader];
  is_channels_last = lead.spacing(kPlanes) <
                     std::min({lead.spacing(kDepth), lead.spacing(kHeight), lead.spacing(kWidth)});
}

std::string PoolLayout::describe_windows() const {
  std::string text;
  for (const PoolAxis& axis : geometry.axes) {
    if (axis.is_unit() && text.empty() && &axis != &width()) continue;
    text += fmt::format("{}{} of {}{}", text.empty() ? "" : ", by ", axis.output,
                        axis.is_adaptive && axis.input % axis.output != 0 ? "up to " : "",
                        axis.most_taps());
  }
  return text;
}

std::optional<Slot> with_flat_planes(const Slot& slot) {
  if (!slot.merges(kHeight, kWidth)) return std::nullopt;
  const Slot layers = slot.regrouped({{kGroups}, {kPlanes}, {kDepth}, {}, {kHeight, kWidth}});
  if (!layers.merges(kDepth, kWidth)) return std::nullopt;
  return layers.regrouped({{kGroups}, {kPlanes}, {}, {}, {kDepth, kWidth}});
}

}  // namespace tiledag::detail::pool
