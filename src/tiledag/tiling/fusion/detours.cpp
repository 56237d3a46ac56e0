#include <tiledag/tiling/fusion/detours.h>

#include <algorithm>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/tiling/fusion/node_analysis.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {
namespace {

/// The operands that reach the graph by way of a temporary and a copy; a bit for each.
struct Detours {
  uint64_t inputs = 0;
  uint64_t outputs = 0;

  bool operator==(const Detours&) const = default;
  void add(const Operand& operand) {
    (operand.storage == Storage::input ? inputs : outputs) |= uint64_t{1} << operand.number;
  }
};

bool has_bit(uint64_t bits, size_t i) { return (bits >> i & 1) != 0; }

class DetourFinder {
 public:
  DetourFinder(const ShapedGraph& shaped, const CallLayouts& layouts, const StepMaker& make)
      : shaped_(shaped),
        graph_(shaped.graph),
        inputs_(layouts.inputs),
        outputs_(layouts.outputs),
        make_(make) {}

  Partition run() const {
    for (Detours detours = overwritten_operands();;) {
      Partition result = attempt(detours);
      const Detours before = detours;
      add_unfit_masks(result.steps, detours);
      add_early_writes(result.steps, detours);
      if (detours != before) continue;
      for (CallStep& step : result.steps)
        for_each_operand(step, [&](Operand& operand, const std::string&) { mark(operand); });
      return result;
    }
  }

 private:
  Partition attempt(Detours detours) const {
    Temporaries temporaries;
    std::vector<CallStep> steps;
    std::vector<Region> copies_out;
    const auto temporary_for = [&](const Operand& operand, const Dims& shape) {
      Operand temporary = temporaries.add(operand.dtype, shape);
      temporary.strides = dense_strides_like(shape, operand.strides);
      return temporary;
    };

    std::vector<Operand> inputs(inputs_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::input) continue;
      const size_t i = graph_[id].immediate;
      inputs[i] = operand_for(Storage::input, i, id, graph_.inputs[i].kind == InputKind::packed);
      if (!has_bit(detours.inputs, i)) continue;
      const Operand temporary = temporary_for(inputs[i], shaped_.shapes[id]);
      steps.emplace_back(copy(inputs[i], temporary, shaped_.shapes[id]));
      inputs[i] = temporary;
    }
    std::vector<Operand> outputs;
    std::vector<uint64_t> aliases;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const NodeId id = graph_.outputs[i].value;
      outputs.push_back(operand_for(Storage::output, i, id, graph_.outputs[i].packed));
      aliases.push_back(outputs_[i].aliases);
      if (!has_bit(detours.outputs, i)) continue;
      const Operand temporary = temporary_for(outputs[i], shaped_.shapes[id]);
      copies_out.push_back(copy(temporary, outputs[i], shaped_.shapes[id]));
      outputs[i] = temporary;
    }

    for (CallStep& step : make_({inputs, outputs, aliases}, temporaries))
      steps.push_back(std::move(step));
    for (Region& region : copies_out) steps.emplace_back(std::move(region));
    return {std::move(steps), temporaries.bytes()};
  }

  /// A hand-written node reads other elements than the one being written, as the product does in
  /// w -= x @ w. So it reads a copy of an input that is also an output.
  Detours overwritten_operands() const {
    const std::vector<NodeId> readers = reading_nodes(shaped_);
    Detours detours;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (is_updated_in_place(i)) continue;
      for (size_t input = 0; input < readers.size(); ++input) {
        if (readers[input] >= 0 && has_bit(outputs_[i].aliases, input))
          detours.inputs |= uint64_t{1} << input;
      }
    }
    return detours;
  }

  bool is_updated_in_place(size_t output) const {
    return is_update(graph_, graph_.outputs[output].value);
  }

  bool writes_only_a_part(size_t output) const {
    return is_updated_in_place(output) || graph_[graph_.outputs[output].value].op == Op::with_slice;
  }

  const TensorLayout& layout_of(Storage storage, size_t number) const {
    return storage == Storage::input ? inputs_[number] : outputs_[number];
  }

  Operand operand_for(Storage storage, size_t number, NodeId id, bool packed) const {
    const Dims& shape = shaped_.shapes[id];
    Operand operand = {storage, static_cast<int>(number), graph_[id].dtype, packed};
    if (!shape.empty())
      operand.strides = packed ? row_major_strides(shape) : layout_of(storage, number).strides;
    return operand;
  }

  Region copy(const Operand& from, const Operand& to, const Dims& shape) const {
    RegionBuilder region(graph_, shape, 0);
    region.store(region.load(from, "source"), to, "copy");
    return std::move(region).finish();
  }

  /// Bits can only be read and written in their own order, by one flat loop.
  static void add_unfit_masks(const std::vector<CallStep>& steps, Detours& detours) {
    for (const CallStep& step : steps) {
      const Region* region = std::get_if<Region>(&step);
      for (const Operand& operand : operands_of(step)) {
        const bool fits = region != nullptr && region->rank() == 1 && region->reduced == 0 &&
                          operand.strides[0] == 1 && operand.offset == 0;
        if (operand.packed && !fits) detours.add(operand);
      }
    }
  }

  /// An output may overwrite an input only where nothing reads that element afterwards. Else the
  /// output goes through a temporary; or for an update, which would then be copied twice, the
  /// input.
  void add_early_writes(const std::vector<CallStep>& steps, Detours& detours) const {
    // A node may run its slots in any order, so each is a part by itself.
    struct Part {
      size_t step;
      const std::vector<Operand>* operands;
    };
    std::vector<Part> parts;
    for (size_t step = 0; step < steps.size(); ++step) {
      if (const Region* region = std::get_if<Region>(&steps[step])) {
        parts.push_back({step, &region->operands});
        continue;
      }
      for (const Slot* slot : std::get<NodeStep>(steps[step]).slots())
        parts.push_back({step, &slot->operands});
    }
    for (const Part& writer : parts) {
      for (const Operand& output : *writer.operands) {
        if (output.storage != Storage::output || outputs_[output.number].aliases == 0) continue;
        for (const Part& reader : parts) {
          if (reader.step < writer.step) continue;
          for (const Operand& input : *reader.operands) {
            if (input.storage != Storage::input ||
                !has_bit(outputs_[output.number].aliases, input.number))
              continue;
            const bool is_same_element = &reader == &writer && input.strides == output.strides &&
                                         input.offset == output.offset &&
                                         input.packed == output.packed;
            if (!is_same_element) detours.add(writes_only_a_part(output.number) ? input : output);
          }
        }
      }
    }
  }

  void mark(Operand& operand) const {
    constexpr int kAlignment = 16;
    if (operand.storage == Storage::index) return;
    int64_t address = operand.offset * size_of(operand.dtype);
    if (operand.storage != Storage::temporary) {
      const TensorLayout& layout = layout_of(operand.storage, operand.number);
      address += layout.misalignment;
      operand.in_place |= layout.aliases != 0;
    }
    operand.misalignment = static_cast<int>(address & (kAlignment - 1));
  }

  const ShapedGraph& shaped_;
  const FlatGraph& graph_;
  const std::vector<TensorLayout>& inputs_;
  const std::vector<TensorLayout>& outputs_;
  const StepMaker& make_;
};

}  // namespace

Partition with_detours(const ShapedGraph& shaped, const CallLayouts& layouts,
                       const StepMaker& make) {
  return DetourFinder(shaped, layouts, make).run();
}

}  // namespace tiledag::detail
