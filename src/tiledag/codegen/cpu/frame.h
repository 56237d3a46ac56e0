#pragma once

// What a hand-written node writes its CPU loops with.

#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <tiledag/codegen/cpu/scope.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

/// The places of a vector's lanes. The default is one scalar.
struct Lanes {
  int axis = -1;
  int count = 1;
  /// If set, an i64 from 1 to `count`: only so many lanes touch memory. The others load anything.
  IrValue active = nullptr;
  int step = 1;  ///< the places from one lane to the next
};

/// A slot at one place. It is cheap to copy, and starts at the first element.
class SlotCursor {
 public:
  /// `steps` is an i64. A cursor may leave the tensors, as long as nothing is accessed there.
  SlotCursor moved(int axis, IrValue steps) const;
  SlotCursor moved(int axis, int64_t steps) const { return moved(axis, ir_->i64(steps)); }

  /// Reads, here, the inputs that are constant along `varying`, and computes what follows from
  /// them. The result may only move along `varying`. If `lanes` has an axis that is not varying,
  /// it may only be accessed with those lanes.
  SlotCursor hoisted(AxisMask varying, Lanes lanes = {}) const;

  /// The same, but its stores of whole, aligned vectors go around the caches. That is only for
  /// x86, and the kernel must end with Frame::end_streaming.
  SlotCursor streaming() const;

  /// A load slot's value, as memory would hold it.
  IrValue load(Lanes lanes = {}) const;
  /// Runs the store slot. A result that it does not use may be null; booleans are bytes.
  void store(Lanes lanes, std::span<const IrValue> results) const;
  /// Asks for the line here of each input that moves along the axis; or where its elements are
  /// adjacent, for the lines of so many.
  void prefetch(int axis, int places = 1) const;

  const Slot& slot() const { return *shared_->slot; }

  // The parts of those, for a node that reads or writes in its own way.
  /// Of one of the slot's operands. For an index, the address is the value.
  IrValue address(size_t operand) const { return addresses_[operand]; }
  /// In bytes, but in elements for an index. It is a constant where the elements are 0 or 1 apart.
  IrValue stride(size_t operand, int axis) const;
  IrValue read(size_t operand, Lanes lanes) const;
  void write(size_t operand, Lanes lanes, IrValue value) const;
  /// The graph's outputs. `input` is asked for each of its inputs that is needed and not hoisted,
  /// and gives a scalar or `lanes` lanes.
  std::vector<IrValue> compute(int lanes, const std::function<IrValue(size_t)>& input) const;

 private:
  friend class Frame;
  struct Shared {
    const Slot* slot;
    FlatGraph lowered;
    std::vector<std::vector<IrValue>> strides;
  };
  SlotCursor(const Ir& ir, const Shared& shared, MathLibrary math);
  std::vector<IrValue> run(Lanes lanes, std::span<const IrValue> results) const;

  const Ir* ir_;
  const Shared* shared_;
  Scope scope_;
  std::vector<IrValue> addresses_;
  bool streams_ = false;
};

using NamedNumbers = std::vector<std::pair<std::string, int64_t>>;

class Frame {
 public:
  Frame(const Ir& ir, std::span<const Slot> slots, const NamedNumbers& numbers,
        size_t workspace_operand, MathLibrary math);

  const Ir& ir;

  /// One of the kernel's numbers. Each call loads it again, where the code now is.
  IrValue number(std::string_view name) const;
  IrValue number(size_t place) const;
  /// One of the kernel's slots. What follows from its scalars alone is already computed.
  const SlotCursor& slot(size_t place) const { return cursors_[place]; }
  IrValue workspace() const;
  /// Orders streaming stores before the ordinary one that tells other threads of them.
  void end_streaming() const { ir.intrinsic("llvm.x86.sse.sfence", {}); }

  /// Runs `body` for each unit of this call of the kernel.
  void for_each_unit(const std::function<void(IrValue)>& body) const;
  /// The outputs of an elementwise graph of the node's own, which has no Vars. Each input is a
  /// scalar or `lanes` lanes, as memory would hold it.
  std::vector<IrValue> compute(const FlatGraph& graph, int lanes,
                               std::span<const IrValue> inputs) const;

 private:
  const NamedNumbers& numbers_;
  size_t workspace_operand_;
  MathLibrary math_;
  std::deque<SlotCursor::Shared> shared_;
  std::vector<SlotCursor> cursors_;
};

/// The Params that a Frame reads, and all that it takes from the slots and numbers as fixed.
std::vector<int64_t> node_params(std::span<const Slot> slots, const NamedNumbers& numbers);
std::string node_frame_key(std::span<const Slot> slots, const NamedNumbers& numbers);

}  // namespace tiledag::detail
