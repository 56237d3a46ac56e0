#include <tiledag/tiling/partition.h>

#include <algorithm>

#include <tiledag/dag/layout.h>
#include <tiledag/tiling/fusion.h>
#include <tiledag/tiling/split_reduction.h>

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

class Partitioner {
 public:
  Partitioner(const ShapedGraph& shaped, const std::vector<TensorLayout>& inputs,
              const std::vector<TensorLayout>& outputs,
              const std::function<int64_t(const Region&)>& pieces_for)
      : shaped_(shaped),
        graph_(shaped.graph),
        inputs_(inputs),
        outputs_(outputs),
        pieces_for_(pieces_for) {}

  Partition run() const {
    for (Detours detours;;) {
      Partition result = attempt(detours);
      const Detours before = detours;
      add_unfit_masks(result.regions, detours);
      add_early_writes(result.regions, detours);
      if (detours != before) continue;
      for (Region& region : result.regions) mark_operands(region);
      return result;
    }
  }

 private:
  Partition attempt(Detours detours) const {
    Temporaries temporaries;
    std::vector<Region> regions;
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
      regions.push_back(copy(inputs[i], temporary, shaped_.shapes[id]));
      inputs[i] = temporary;
    }
    std::vector<Operand> outputs;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const NodeId id = graph_.outputs[i].value;
      outputs.push_back(operand_for(Storage::output, i, id, graph_.outputs[i].packed));
      if (!has_bit(detours.outputs, i)) continue;
      const Operand temporary = temporary_for(outputs[i], shaped_.shapes[id]);
      copies_out.push_back(copy(temporary, outputs[i], shaped_.shapes[id]));
      outputs[i] = temporary;
    }

    for (Region& region : fuse_regions(shaped_, inputs, outputs, temporaries)) {
      const int64_t pieces = region.reduced != 0 ? pieces_for_(region) : 1;
      if (pieces > 1) {
        std::ranges::move(split_reduction(region, pieces, temporaries),
                          std::back_inserter(regions));
      } else {
        regions.push_back(std::move(region));
      }
    }
    std::ranges::move(copies_out, std::back_inserter(regions));
    return {std::move(regions), temporaries.bytes()};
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
  static void add_unfit_masks(const std::vector<Region>& regions, Detours& detours) {
    for (const Region& region : regions) {
      for (const Operand& operand : region.operands) {
        const bool fits = region.rank() == 1 && region.reduced == 0 && operand.strides[0] == 1 &&
                          operand.offset == 0;
        if (operand.packed && !fits) detours.add(operand);
      }
    }
  }

  /// An output may overwrite an input only where nothing reads that element afterwards.
  void add_early_writes(const std::vector<Region>& regions, Detours& detours) const {
    for (auto writer = regions.begin(); writer != regions.end(); ++writer) {
      for (const Operand& output : writer->operands) {
        if (output.storage != Storage::output || outputs_[output.number].aliases == 0) continue;
        for (auto reader = writer; reader != regions.end(); ++reader) {
          for (const Operand& input : reader->operands) {
            if (input.storage != Storage::input ||
                !has_bit(outputs_[output.number].aliases, input.number))
              continue;
            const bool is_same_element = reader == writer && input.strides == output.strides &&
                                         input.offset == output.offset &&
                                         input.packed == output.packed;
            if (!is_same_element) detours.add(output);
          }
        }
      }
    }
  }

  void mark_operands(Region& region) const {
    constexpr int kAlignment = 16;
    for (Operand& operand : region.operands) {
      if (operand.storage == Storage::index) continue;
      int64_t address = operand.offset * size_of(operand.dtype);
      if (operand.storage != Storage::temporary) {
        const TensorLayout& layout = layout_of(operand.storage, operand.number);
        address += layout.misalignment;
        operand.in_place = layout.aliases != 0;
      }
      operand.misalignment = static_cast<int>(address & (kAlignment - 1));
    }
  }

  const ShapedGraph& shaped_;
  const FlatGraph& graph_;
  const std::vector<TensorLayout>& inputs_;
  const std::vector<TensorLayout>& outputs_;
  const std::function<int64_t(const Region&)>& pieces_for_;
};

}  // namespace

Partition partition(const ShapedGraph& shaped, const std::vector<TensorLayout>& inputs,
                    const std::vector<TensorLayout>& outputs,
                    const std::function<int64_t(const Region&)>& pieces_for) {
  return Partitioner(shaped, inputs, outputs, pieces_for).run();
}

}  // namespace tiledag::detail
