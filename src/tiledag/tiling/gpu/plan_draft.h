#pragma once

// What the planners of all schedules share: the nest in the kernel's order, each operand's access,
// the size of a thread's work, and the Params.

#include <array>
#include <string>
#include <vector>

#include <tiledag/tiling/gpu/gpu_planner.h>

namespace tiledag::detail::gpu {

inline constexpr int kWarp = 32;
inline constexpr int kVectorBytes = 16;
inline constexpr int kLineBytes = 128;
/// Short of 2^31 by more than a block can overshoot the nest.
inline constexpr int64_t kMaxNarrowIndex = (int64_t{1} << 31) - (1 << 20);

/// The least power of two that is at least `value`, and the greatest that divides it.
int64_t power_above(int64_t value);
int64_t power_dividing(int64_t value);

/// The members of a kernel's Divisor: value, multiplier and shift.
std::array<uint64_t, 3> divisor_words(int64_t value, int index_bits);

class PlanDraft {
 public:
  PlanDraft(const Region& region, const GpuTarget& target);

  size_t rank() const { return extents_.size(); }
  size_t operand_count() const { return strides_.size(); }
  int64_t extent(size_t axis) const { return extents_[axis]; }
  /// The product of the extents in [begin, end).
  int64_t count(size_t begin, size_t end) const;
  int64_t stride(size_t operand, size_t axis) const { return strides_[operand][axis]; }
  int size(size_t operand) const { return size_of(region.operands[operand].dtype); }
  /// Whether an operand is whole elements in memory, so that its layout bears on speed.
  bool is_plain(size_t operand) const;
  bool is_dense(size_t operand) const;
  /// Of the operands that `counts`, the axis along which the most bytes have their least stride.
  /// Ties go to the innermost; -1 if none of them moves.
  int favourite_axis(const std::vector<bool>& counts) const;
  /// The axis of an operand's least stride other than 0, or -1.
  int closest_axis(size_t operand) const;

  /// Reorders the nest. -1 stands for a new axis of extent 1.
  void order_axes(const std::vector<int>& order);
  /// Gives each operand the access of vectors that run along `axis`.
  void run_vectors_along(size_t axis);

  /// The lanes that give the narrowest vector operand 16 bytes, as far as registers allow.
  int full_width() const;
  /// How many vectors of `schedule.width` lanes a thread should have in flight.
  int best_unroll() const;
  /// Whether a thread can hold, and its code spell out, this many elements.
  bool can_hold(int64_t elements) const;

  /// Finds the alignment of an operand's runs of `run` elements, which cover the axes `within` and
  /// begin `head` elements in, or where `schedule.peeled_for` says.
  void align(size_t operand, int64_t run, AxisMask within, int64_t head = 0);

  /// These append to the Params.
  void add_index(std::string name, int64_t value, int operand = -1);
  void add_divisor(std::string name, int64_t value);
  /// What turns an element's number into its coordinates along the axes [begin, end).
  void add_extents(size_t begin, size_t end);

  GpuPlan finish(std::string reason, int64_t blocks, int threads) &&;

  const Region& region;
  const GpuTarget& target;
  GpuSchedule schedule;

 private:
  void append(uint64_t value);
  void add_strides();
  /// The bytes of registers that one element's inputs take while they are in flight.
  int64_t loaded_bytes() const;

  std::vector<int> axes_;
  std::vector<int64_t> extents_;
  std::vector<std::vector<int64_t>> strides_;
  std::vector<uint8_t> params_;
  int64_t cost_ = 0;
};

GpuPlan plan_elementwise(PlanDraft draft);
/// The axis that operands which disagree with the nest run along, or -1.
int transposed_axis(const PlanDraft& draft);
GpuPlan plan_transposed(PlanDraft draft, int across);
GpuPlan plan_reduction(PlanDraft draft);
int64_t choose_pieces(PlanDraft draft);

}  // namespace tiledag::detail::gpu
