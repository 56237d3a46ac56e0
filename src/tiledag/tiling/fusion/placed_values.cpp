#include <tiledag/tiling/fusion/placed_values.h>

#include <algorithm>

#include <tiledag/dag/interpreter/evaluate.h>
#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail {

PlacedValues::PlacedValues(const ShapedGraph& shaped, const std::vector<Operand>& inputs,
                           const std::map<NodeId, Operand>& stored, const LoopSpace& space)
    : region(shaped.graph, space.extents, space.reduced),
      shaped_(shaped),
      graph_(shaped.graph),
      inputs_(inputs),
      stored_(stored),
      space_(space) {}

NodeId PlacedValues::add(NodeId root, const Placement& placement,
                         const std::function<bool(NodeId)>& is_loaded) {
  for (const auto& [id, maps] : placement.uses) {
    for (const IndexMap& map : maps) {
      if (built_.contains({id, map})) continue;
      region.graph().set_origin(shaped_.graph[id].origin);
      built_[{id, map}] = given_.contains(id) ? given_.at(id)
                          : is_loaded(id)     ? load(stored_.at(id), map)
                                              : compute(id, map);
    }
  }
  return built_.at({root, placement.root});
}

NodeId PlacedValues::load(const Operand& stored, const IndexMap& map) {
  return load_once(along_loops(stored, map), name_of_stored(graph_, stored));
}

NodeId PlacedValues::load_once(const Operand& operand, std::string name) {
  const auto known = std::ranges::find(loaded_, operand, &std::pair<Operand, NodeId>::first);
  if (known != loaded_.end()) return known->second;
  return loaded_.emplace_back(operand, region.load(operand, std::move(name))).second;
}

void PlacedValues::store(NodeId value, const Operand& operand, const IndexMap& map,
                         std::string name) {
  region.store(value, along_loops(operand, map), std::move(name));
}

Operand PlacedValues::along_loops(Operand operand, const IndexMap& map) const {
  Coordinate place = {operand.offset};
  for (size_t axis = 0; axis < operand.strides.size(); ++axis)
    place.add(map[axis], operand.strides[axis]);
  operand.offset = place.offset;
  operand.strides = std::span(place.strides.data(), space_.extents.size());
  return operand;
}

NodeId PlacedValues::compute(NodeId id, const IndexMap& map) {
  Node node = graph_[id];
  const auto uses = std::get<std::vector<OperandUse>>(operand_uses(shaped_, id, map, space_));
  for (const auto& [operand, laid] : uses)
    node.args[operand] = built_.at({node.args[operand], laid});
  if (is_view(node.op)) return node.args[uses[0].operand];
  switch (node.op) {
    case Op::input:
      return load_once(along_loops(inputs_[node.immediate], map),
                       graph_.inputs[node.immediate].name);
    case Op::var:
      return region.scalar({.var = static_cast<int>(node.immediate)}, node.dtype,
                           graph_.vars[node.immediate].name);
    case Op::shape:
    case Op::domain: return region.graph().constant(DType::boolean, false);
    case Op::extent:
      return region.scalar(
          {.bits = static_cast<uint64_t>(group_size(shaped_, id)), .is_extent = true}, node.dtype,
          "count");
    case Op::given: return region.scalar({.bits = node.immediate}, node.dtype, "attribute");
    case Op::iota: {
      const Operand index = {.storage = Storage::index,
                             .dtype = DType::i64,
                             .strides = strides_along(shaped_.shapes[id], node.immediate)};
      return region.load(along_loops(index, map), "index");
    }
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

}  // namespace tiledag::detail
