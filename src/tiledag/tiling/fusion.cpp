#include <tiledag/tiling/fusion.h>

#include <algorithm>
#include <set>
#include <tuple>

#include <tiledag/dag/evaluate.h>
#include <tiledag/dag/layout.h>
#include <tiledag/tiling/graph_analysis.h>
#include <tiledag/tiling/placement.h>

namespace tiledag::detail {
namespace {

/// A value that is written to memory.
struct Sink {
  NodeId node;
  Operand operand;
  std::string name;
  Placement placement = {};
};

/// The sinks of one region.
struct Group {
  LoopSpace space;
  int slice;
  std::vector<const Sink*> sinks;
};

Operand along_loops(Operand operand, const AxisMap& map, size_t loops) {
  Dims strides = filled_dims(loops, 0);
  for (size_t axis = 0; axis < operand.strides.size(); ++axis) {
    if (map[axis] >= 0) strides[map[axis]] = operand.strides[axis];
  }
  operand.strides = strides;
  return operand;
}

class Fusion {
 public:
  Fusion(const ShapedGraph& shaped, const std::vector<Operand>& inputs, Temporaries& temporaries)
      : shaped_(shaped), graph_(shaped.graph), inputs_(inputs), temporaries_(temporaries) {}

  std::vector<Region> run(const std::vector<Operand>& outputs) {
    slice_by_cost();
    std::vector<Sink> sinks;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const GraphOutput& output = graph_.outputs[i];
      if (element_count(shaped_.shapes[output.value]) == 0) continue;
      sinks.push_back({output.value, outputs[i], output.name});
    }
    place_all(sinks);
    std::ranges::sort(sinks, {}, [](const Sink& sink) {
      return std::tuple(sink.node, sink.operand.storage, sink.operand.number);
    });

    std::vector<Region> regions;
    for (const Group& group : grouped(sinks)) regions.push_back(build(group));
    return regions;
  }

 private:
  /// Cuts a long graph, in its own order, into slices that never share a kernel.
  void slice_by_cost() {
    int64_t cost = 0;
    for (const Node& node : graph_.nodes) {
      slices_.push_back(static_cast<int>(cost / kMaxRegionCost));
      cost += instruction_cost(node);
    }
  }

  bool is_loaded(NodeId id, NodeId root) const {
    if (id == root) return false;
    return misfits_.contains(id) ||
           (slices_[id] != slices_[root] && data_operand_count(shaped_, id) > 0);
  }

  /// Places each sink, and adds one for each value that they need stored.
  void place_all(std::vector<Sink>& sinks) {
    for (size_t known_misfits = SIZE_MAX; known_misfits != misfits_.size();) {
      known_misfits = misfits_.size();
      for (size_t i = 0; i < sinks.size(); ++i) {
        const NodeId root = sinks[i].node;
        Placement placement = place(shaped_, root, [&](NodeId id) { return is_loaded(id, root); });
        misfits_.insert(placement.misfits.begin(), placement.misfits.end());
        for (const auto& [id, maps] : placement.uses) {
          if (is_loaded(id, root) && !stored_.contains(id)) sinks.push_back(new_temporary(id));
        }
        sinks[i].placement = std::move(placement);
      }
    }
  }

  Sink new_temporary(NodeId id) {
    Operand operand = temporaries_.add(graph_[id].dtype, shaped_.shapes[id]);
    operand.strides = row_major_strides(shaped_.shapes[id]);
    stored_[id] = operand;
    return {id, operand, temporary_name(operand)};
  }

  std::vector<Group> grouped(const std::vector<Sink>& sinks) const {
    std::vector<Group> groups;
    std::map<NodeId, size_t> written_by;
    for (const Sink& sink : sinks) {
      size_t index = 0;
      for (const auto& [id, maps] : sink.placement.uses) {
        if (is_loaded(id, sink.node)) index = std::max(index, written_by.at(id) + 1);
      }
      const LoopSpace& space = sink.placement.space;
      const auto joins = [&](const Group& group) {
        return group.slice == slices_[sink.node] && group.space.extents == space.extents &&
               (group.space.reduced == space.reduced || group.space.reduced == 0 ||
                space.reduced == 0);
      };
      while (index < groups.size() && !joins(groups[index])) ++index;
      if (index == groups.size()) groups.push_back({space, slices_[sink.node], {}});
      groups[index].space.reduced |= space.reduced;
      groups[index].sinks.push_back(&sink);
      if (sink.operand.storage == Storage::temporary)
        written_by[sink.node] = std::max(written_by[sink.node], index);
    }
    return groups;
  }

  Region build(const Group& group) {
    RegionBuilder region(graph_, group.space.extents, group.space.reduced);
    built_.clear();
    for (const Sink* sink : group.sinks) {
      for (const auto& [id, maps] : sink->placement.uses) {
        for (const AxisMap& map : maps) {
          if (built_.contains({id, map})) continue;
          built_[{id, map}] =
              is_loaded(id, sink->node)
                  ? region.load(along_loops(stored_.at(id), map, group.space.extents.size()),
                                temporary_name(stored_.at(id)))
                  : compute(region, group.space, id, map);
        }
      }
      const AxisMap& map = sink->placement.root;
      region.store(built_.at({sink->node, map}),
                   along_loops(sink->operand, map, group.space.extents.size()), sink->name);
    }
    return std::move(region).finish();
  }

  NodeId compute(RegionBuilder& region, const LoopSpace& space, NodeId id, const AxisMap& map) {
    Node node = graph_[id];
    for (size_t i = 0; i < data_operand_count(shaped_, id); ++i) {
      node.args[i] = built_.at({node.args[i], operand_map(shaped_, id, i, map, space)});
    }
    const size_t loops = space.extents.size();
    switch (node.op) {
      case Op::input:
        return region.load(along_loops(inputs_[node.immediate], map, loops),
                           graph_.inputs[node.immediate].name);
      case Op::var:
        return region.scalar({.var = static_cast<int>(node.immediate)}, node.dtype,
                             graph_.vars[node.immediate].name);
      case Op::domain: return region.graph().constant(DType::boolean, false);
      case Op::extent:
        return region.scalar({.bits = static_cast<uint64_t>(group_size(shaped_, id))}, node.dtype,
                             "count");
      case Op::iota: return region.load(along_loops(index_operand(id), map, loops), "index");
      case Op::unsqueeze:
      case Op::broadcast: return node.args[0];
      default: break;
    }
    if (!is_reduction(node.op)) return region.graph().add(node);
    switch (group_size(shaped_, id)) {
      case 0:
        return region.graph().constant_bits(node.dtype, reduction_identity(node.op, node.dtype));
      case 1: return node.args[0];
      default: return region.reduce(node.op, node.args[0]);
    }
  }

  Operand index_operand(NodeId iota) const {
    return {.storage = Storage::index,
            .dtype = DType::i64,
            .strides = strides_along(shaped_.shapes[iota], graph_[iota].immediate)};
  }

  const ShapedGraph& shaped_;
  const FlatGraph& graph_;
  const std::vector<Operand>& inputs_;
  Temporaries& temporaries_;
  std::vector<int> slices_;
  std::set<NodeId> misfits_;
  std::map<NodeId, Operand> stored_;
  std::map<std::pair<NodeId, AxisMap>, NodeId> built_;  ///< in the region at hand
};

}  // namespace

std::vector<Region> fuse_regions(const ShapedGraph& shaped, const std::vector<Operand>& inputs,
                                 const std::vector<Operand>& outputs, Temporaries& temporaries) {
  return Fusion(shaped, inputs, temporaries).run(outputs);
}

}  // namespace tiledag::detail
