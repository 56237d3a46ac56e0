// The three reduction schedules. A team of threads shares a group of reduced elements. Vectors run
// along the group (inner), or across adjacent groups (outer and short).
//
// Addresses only decide how a vector is split into accesses, so a sum's order never depends on
// them.

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/tiling/gpu/plan_draft.h>
#include <tiledag/tiling/running_sums.h>

namespace tiledag::detail::gpu {
namespace {

constexpr int64_t kMaxShortGroup = 16;
// Enough threads for each multiprocessor to keep memory busy.
constexpr int64_t kBusyThreads = 1024;
// A piece must be worth the second kernel that combines it with the others.
constexpr int64_t kLeastPieceRounds = 4;
constexpr int64_t kLeastSplitElements = 1 << 16;
// In a shorter group, what a running maximum costs each thread is more than it saves.
constexpr int64_t kLeastRunningGroup = 4096;
// In a shorter row, the elements that peeling leaves at the two ends cost more than it saves.
constexpr int64_t kLeastPeeledVectors = 8;
constexpr int kSectorBytes = 32;

/// Puts the kept axes first, and the axis that most bytes run along last among its own sort.
/// Each sort gets at least one axis. Returns whether that axis is reduced.
bool sort_axes(PlanDraft& draft) {
  const Region& region = draft.region;
  int favourite = draft.favourite_axis(std::vector<bool>(draft.operand_count(), true));
  if (favourite < 0) favourite = static_cast<int>(draft.rank()) - 1;
  std::vector<int> order;
  for (const bool reduced : {false, true}) {
    const size_t begin = order.size();
    for (int axis = 0; axis < static_cast<int>(draft.rank()); ++axis) {
      if (region.is_reduced(axis) == reduced && axis != favourite) order.push_back(axis);
    }
    if (region.is_reduced(favourite) == reduced) order.push_back(favourite);
    if (order.size() == begin) order.push_back(-1);
    if (!reduced) draft.schedule.kept_axes = static_cast<int>(order.size());
  }
  draft.order_axes(order);
  return region.is_reduced(favourite);
}

int pass_count(const Region& region) {
  const GroupPasses passes =
      group_passes(region.graph, [&](size_t i) { return region.is_full(i); });
  return static_cast<int>(passes.in_order.size());
}

class ReductionShaper {
 public:
  /// Chooses all that does not depend on addresses.
  explicit ReductionShaper(PlanDraft& draft) : draft_(draft), schedule_(draft.schedule) {
    const bool runs_along_groups = sort_axes(draft);
    last_kept_ = schedule_.kept_axes - 1;
    last_ = draft.rank() - 1;
    groups_ = draft.count(0, last_kept_ + 1);
    elements_ = draft.count(last_kept_ + 1, draft.rank());
    schedule_.in_pieces = draft.region.pieces > 1;
    const int passes = pass_count(draft.region);
    const std::vector<RunningSum> running = running_sums(draft.region);
    can_run_ = !running.empty();
    const bool needs_one_pass =
        passes == 1 || (passes == 2 && can_run_ && !running[0].runs_as_written() &&
                        elements_ >= kLeastRunningGroup);
    wants_resident_ = !needs_one_pass && !schedule_.in_pieces;

    const bool can_be_short = elements_ <= kMaxShortGroup && !schedule_.in_pieces;
    const std::optional<ScheduleKind> forced = draft.target.forced(true);
    if (forced == ScheduleKind::short_reduce && !can_be_short) throw IllegalSchedule(*forced);
    if (forced == ScheduleKind::outer_reduce && groups_ == 1) throw IllegalSchedule(*forced);
    schedule_.kind = forced                                         ? *forced
                     : !runs_along_groups && groups_ > 1            ? ScheduleKind::outer_reduce
                     : can_be_short && groups_ > 1 && suits_short() ? ScheduleKind::short_reduce
                                                                    : ScheduleKind::inner_reduce;
    if (schedule_.kind == ScheduleKind::inner_reduce) shape_inner();
    if (schedule_.kind == ScheduleKind::outer_reduce) shape_outer();
    if (schedule_.kind == ScheduleKind::short_reduce) shape_short();
    schedule_.threads = std::max(schedule_.threads, schedule_.team * schedule_.abreast);
  }

  bool is_inner() const { return schedule_.kind == ScheduleKind::inner_reduce; }
  size_t vector_axis() const { return is_inner() ? last_ : last_kept_; }
  int64_t groups() const { return groups_; }
  int64_t elements() const { return elements_; }
  /// The elements of one group that a vector holds.
  int64_t depth() const { return is_inner() ? schedule_.width : 1; }
  /// The elements of one group that a team takes at a time.
  int64_t round_elements() const { return depth() * schedule_.team * schedule_.unroll; }
  /// The blocks of one piece.
  int64_t blocks() const {
    return ceil_div(is_inner() ? groups_ : groups_ / schedule_.width,
                    schedule_.threads / schedule_.team);
  }

  /// Where an outer reduction has fewer blocks than the GPU has multiprocessors, gives each block
  /// fewer groups, down to a sector's worth, and a larger team.
  void spread_over_gpu(int64_t pieces) {
    if (schedule_.kind != ScheduleKind::outer_reduce ||
        blocks() * pieces >= draft_.target.multiprocessors) {
      return;
    }
    int narrowest = kVectorBytes;
    for (size_t operand = 0; operand < draft_.operand_count(); ++operand) {
      if (draft_.region.is_full(operand)) narrowest = std::min(narrowest, draft_.size(operand));
    }
    const auto share = static_cast<uint64_t>(groups_ * pieces / draft_.target.multiprocessors);
    const int side_by_side = static_cast<int>(
        std::min<uint64_t>(std::max<uint64_t>(std::bit_floor(share), kSectorBytes / narrowest),
                           static_cast<uint64_t>(schedule_.abreast) * schedule_.width));
    schedule_.width = std::min({schedule_.width, side_by_side, kVectorBytes / narrowest});
    schedule_.abreast = std::min(kWarp, side_by_side / schedule_.width);
    choose_team(1, ceil_div(elements_, pieces), 1, schedule_.threads / schedule_.abreast);
    // Short groups have small teams, and then narrower vectors fill the warp.
    while (schedule_.team * schedule_.abreast < kWarp && schedule_.width > 1) {
      schedule_.width /= 2;
      schedule_.abreast *= 2;
    }
    schedule_.threads = std::max(kWarp, schedule_.team * schedule_.abreast);
  }

 private:
  /// Groups of several whole vectors are better coalesced by a team. A thread with two would use
  /// half of each sector at a time, which a cache makes up for in loads, but not in stores.
  bool suits_short() const {
    PlanDraft trial = draft_;
    trial.run_vectors_along(last_);
    const int width = trial.full_width();
    bool writes_groups = false;
    for (size_t i = draft_.region.input_count(); i < draft_.operand_count(); ++i)
      writes_groups |= draft_.region.is_full(i);
    return last_ == last_kept_ + 1 && trial.can_hold(elements_) &&
           (elements_ % width != 0 || elements_ <= (writes_groups ? 1 : 2) * width);
  }

  /// The bytes of the contiguous operands whose vectors are not aligned from group to group, if
  /// those of `peeled_for` are made so.
  int64_t unaligned_bytes(int width, int peeled_for) const {
    int64_t bytes = 0;
    for (size_t operand = 0; operand < draft_.operand_count(); ++operand) {
      if (!draft_.is_plain(operand) || draft_.stride(operand, last_) != 1) continue;
      int64_t drift = 0;
      for (size_t axis = 0; axis < last_; ++axis) {
        drift |=
            draft_.stride(operand, axis) - (peeled_for < 0 ? 0 : draft_.stride(peeled_for, axis));
      }
      if (drift % width != 0) bytes += draft_.region.operand_bytes(operand);
    }
    return bytes;
  }

  /// Keeps whole vectors in groups that they do not divide, or that begin between two of them.
  void choose_raggedness(int width) {
    if (last_ != last_kept_ + 1 || elements_ < width) return;
    int64_t least = unaligned_bytes(width, -1);
    if (least > 0 && elements_ < kLeastPeeledVectors * width) return;
    for (int operand = 0; operand < static_cast<int>(draft_.operand_count()); ++operand) {
      if (!draft_.is_plain(operand) || draft_.stride(operand, last_) != 1) continue;
      if (const int64_t bytes = unaligned_bytes(width, operand); bytes < least) {
        least = bytes;
        schedule_.peeled_for = operand;
      }
    }
    schedule_.ragged = schedule_.peeled_for >= 0 || elements_ % width != 0;
  }

  /// Sizes the team, given how many teams there are and how many vectors each has to take.
  void choose_team(int64_t teams, int64_t vectors, int64_t least, int64_t most) {
    const int unroll = draft_.best_unroll();
    const int64_t one_round = power_above(ceil_div(vectors, unroll));
    const int64_t to_fill_gpu =
        power_above(ceil_div(draft_.target.multiprocessors * kBusyThreads, teams));
    int64_t team = std::min(std::max(least, to_fill_gpu), one_round);
    if (wants_resident_) team = std::max(one_round, std::min<int64_t>(2, vectors));
    team = std::min<int64_t>({team, most, draft_.target.team_threads});

    const int64_t each = ceil_div(vectors, team);
    const int64_t edges = schedule_.ragged ? ceil_div(schedule_.most_edges(), team) : 0;
    schedule_.team = static_cast<int>(team);
    schedule_.resident =
        wants_resident_ && draft_.can_hold(each * schedule_.width) && edges <= schedule_.width;
    schedule_.running = can_run_ && !schedule_.resident;
    schedule_.unroll =
        static_cast<int>(schedule_.resident ? each : std::min<int64_t>(unroll, power_above(each)));
  }

  void shape_inner() {
    draft_.run_vectors_along(last_);
    const int width = draft_.full_width();
    choose_raggedness(width);
    schedule_.width = schedule_.ragged ? width : dividing(width, last_);
    choose_team(groups_, elements_ / schedule_.width, kWarp,
                wants_resident_ || groups_ < draft_.target.multiprocessors
                    ? draft_.target.team_threads
                    : schedule_.threads);
  }

  void shape_outer() {
    draft_.run_vectors_along(last_kept_);
    schedule_.width = dividing(draft_.full_width(), last_kept_);
    // Narrower, a block reaches further down its groups, and may hold them whole.
    const int64_t most_abreast = wants_resident_ && schedule_.width > 1 ? kWarp / 4 : kWarp;
    schedule_.abreast = static_cast<int>(
        std::min(most_abreast, power_above(draft_.extent(last_kept_) / schedule_.width)));
    choose_team(groups_ / schedule_.width, elements_, kWarp / schedule_.abreast,
                std::max(wants_resident_ ? draft_.target.team_threads : 0, schedule_.threads) /
                    schedule_.abreast);
  }

  void shape_short() {
    draft_.run_vectors_along(last_kept_);
    for (size_t operand = 0; operand < draft_.operand_count(); ++operand) {
      if (!schedule_.operands[operand].packed && last_ == last_kept_ + 1 &&
          draft_.stride(operand, last_) == 1 && draft_.stride(operand, last_kept_) == elements_) {
        schedule_.operands[operand].access = GpuAccess::interleaved;
      }
    }
    int width = dividing(draft_.full_width(), last_kept_);
    // The fewer groups a thread has, the closer its neighbours' accesses are.
    while (width > 1 && (!draft_.can_hold(width * elements_) ||
                         width / 2 * elements_ % (4 * draft_.full_width()) == 0)) {
      width /= 2;
    }
    schedule_.width = width;
    schedule_.unroll = static_cast<int>(elements_);
    schedule_.resident = true;
  }

  int dividing(int width, size_t axis) const {
    return static_cast<int>(std::min<int64_t>(width, power_dividing(draft_.extent(axis))));
  }

  PlanDraft& draft_;
  GpuSchedule& schedule_;
  size_t last_kept_ = 0;
  size_t last_ = 0;
  int64_t groups_ = 0;
  int64_t elements_ = 0;
  bool can_run_ = false;
  bool wants_resident_ = false;
};

std::string reduction_reason(const GpuSchedule& schedule, int64_t elements, int64_t pieces) {
  std::string reason =
      schedule.kind == ScheduleKind::inner_reduce
          ? fmt::format("vectors run along groups of {} elements", elements)
      : schedule.kind == ScheduleKind::outer_reduce
          ? fmt::format("the inner axis is kept, so each lane has a group of {}", elements)
          : fmt::format("groups of {} are too short to share, so each lane has one", elements);
  if (schedule.resident && schedule.kind != ScheduleKind::short_reduce) {
    reason += "; a group stays in registers between passes";
  }
  if (schedule.running) reason += "; a running maximum saves a pass";
  if (schedule.peeled_for >= 0) reason += "; each group is peeled to a vector's alignment";
  if (pieces > 1) reason += fmt::format("; groups are few, so each is cut in {} pieces", pieces);
  return reason;
}

}  // namespace

int64_t choose_pieces(PlanDraft draft) {
  ReductionShaper shaper(draft);
  if (draft.schedule.kind == ScheduleKind::short_reduce) return 1;
  const int64_t threads = shaper.blocks() * draft.schedule.threads;
  const int64_t busy = draft.target.multiprocessors * kBusyThreads;
  if (draft.schedule.resident || 2 * threads > busy ||
      shaper.groups() * shaper.elements() < draft.target.worth_starting(kLeastSplitElements)) {
    return 1;
  }
  // Several waves of blocks, so that the last one's idle multiprocessors cost little.
  const int64_t pieces =
      std::clamp<int64_t>(shaper.elements() / draft.target.worth_starting(
                                                  shaper.round_elements() * kLeastPieceRounds, 3),
                          1, 8 * busy / threads);
  // Narrower blocks may give as many threads with no second kernel.
  shaper.spread_over_gpu(1);
  return shaper.blocks() * draft.schedule.threads >= threads * pieces ? 1 : pieces;
}

GpuPlan plan_reduction(PlanDraft draft) {
  ReductionShaper shaper(draft);
  GpuSchedule& schedule = draft.schedule;
  const int64_t pieces = draft.region.pieces;
  shaper.spread_over_gpu(pieces);
  const AxisMask along = AxisMask{1} << shaper.vector_axis();
  for (size_t operand = 0; operand < draft.operand_count(); ++operand) {
    const GpuAccess access = schedule.operands[operand].access;
    if (access == GpuAccess::contiguous) draft.align(operand, schedule.width, along);
    if (access == GpuAccess::interleaved) {
      draft.align(operand, schedule.width * shaper.elements(), along | along << 1);
    }
  }

  const int64_t whole = shaper.elements() - shaper.elements() % shaper.depth();
  draft.add_index("groups", shaper.groups());
  draft.add_index("elements", shaper.elements());
  if (schedule.in_pieces) {
    draft.add_divisor("piece_blocks", shaper.blocks());
    draft.add_index("piece_elements", round_up(ceil_div(whole, pieces), shaper.round_elements()));
    for (size_t output = draft.region.input_count(); output < draft.operand_count(); ++output) {
      draft.add_index("piece_stride", draft.region.operands[output].piece_stride,
                      static_cast<int>(output));
    }
  }
  draft.add_extents(0, schedule.kept_axes);
  draft.add_extents(schedule.kept_axes, draft.rank());
  std::string reason = reduction_reason(schedule, shaper.elements(), pieces);
  const int64_t blocks = shaper.blocks() * pieces;
  const int threads = schedule.threads;
  return std::move(draft).finish(std::move(reason), blocks, threads);
}

}  // namespace tiledag::detail::gpu
