#include <tiledag/tiling/fusion/placement.h>

#include <algorithm>
#include <optional>

namespace tiledag::detail {
namespace {

AxisMap no_loops() {
  AxisMap map;
  map.fill(-1);
  return map;
}

/// Lays the axes of a shape along the given loops, in order.
AxisMap laid_along(const Dims& shape, AxisMask loops) {
  AxisMap map = no_loops();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    map[axis] = static_cast<int8_t>(std::countr_zero(loops));
    loops &= loops - 1;
  }
  return map;
}

AxisMask loops_of(const AxisMap& map) {
  AxisMask loops = 0;
  for (const int8_t loop : map) {
    if (loop >= 0) loops |= AxisMask{1} << loop;
  }
  return loops;
}

AxisMask kept_loops(const LoopSpace& space) {
  return all_axes(space.extents.size()) & ~space.reduced;
}

Dims reduced_extents(const LoopSpace& space) {
  Dims extents;
  for (size_t loop = 0; loop < space.extents.size(); ++loop) {
    if (has_axis(space.reduced, loop)) extents.push_back(space.extents[loop]);
  }
  return extents;
}

LoopSpace own_loops(const ShapedGraph& shaped, NodeId reduction) {
  const Node& node = shaped.graph[reduction];
  return loops_over(shaped.shapes[node.args[0]], node.immediate);
}

bool fits(const ShapedGraph& shaped, NodeId reduction, const AxisMap& map, const LoopSpace& space) {
  return space.reduced != 0 && loops_of(map) == kept_loops(space) &&
         reduced_extents(space) == reduced_extents(own_loops(shaped, reduction));
}

Placement walk(const ShapedGraph& shaped, NodeId root, const LoopSpace& space, AxisMask root_loops,
               const std::function<bool(NodeId)>& is_stored) {
  Placement placement = {space, laid_along(shaped.shapes[root], root_loops), {}, {}};
  placement.uses[root] = {placement.root};
  // Operands come before their users, so the entries that a step adds are still ahead.
  for (auto use = placement.uses.end(); use != placement.uses.begin();) {
    const auto& [id, maps] = *--use;
    if (is_stored(id)) continue;
    const Node& node = shaped.graph[id];
    const auto fits_here = [&, id = id](const AxisMap& map) {
      return fits(shaped, id, map, space);
    };
    if (is_reduction(node.op) && group_size(shaped, id) > 1 &&
        !std::ranges::all_of(maps, fits_here)) {
      placement.misfits.push_back(id);
      continue;
    }
    for (size_t i = 0; i < data_operand_count(shaped, id); ++i) {
      std::vector<AxisMap>& known = placement.uses[node.args[i]];
      for (const AxisMap& map : maps) {
        const AxisMap laid = operand_map(shaped, id, i, map, space);
        if (std::ranges::find(known, laid) == known.end()) known.push_back(laid);
      }
    }
  }
  return placement;
}

}  // namespace

LoopSpace loops_over(const Dims& shape, AxisMask reduced) {
  LoopSpace space;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (has_axis(reduced, axis)) space.reduced |= AxisMask{1} << space.extents.size();
    space.extents.push_back(shape[axis]);
  }
  return space;
}

int64_t group_size(const ShapedGraph& shaped, NodeId id) {
  const Node& node = shaped.graph[id];
  return count_along(shaped.shapes[node.args[0]], node.immediate);
}

AxisMap along_own_loops(const Dims& shape) { return laid_along(shape, all_axes(kMaxRank)); }

size_t data_operand_count(const ShapedGraph& shaped, NodeId id) {
  const Node& node = shaped.graph[id];
  switch (primitive(node.op).shape_rule) {
    case ShapeRule::elementwise: return node.args.size();
    case ShapeRule::reduce: return group_size(shaped, id) == 0 ? 0 : 1;
    case ShapeRule::unsqueeze:
    case ShapeRule::broadcast: return 1;
    default: return 0;
  }
}

AxisMap operand_map(const ShapedGraph& shaped, NodeId id, size_t i, const AxisMap& map,
                    const LoopSpace& space) {
  const Node& node = shaped.graph[id];
  const Dims& shape = shaped.shapes[node.args[i]];
  const size_t rank = shaped.shapes[id].size();
  AxisMap laid = no_loops();
  AxisMask reduced_loops = space.reduced;
  size_t own = is_reduction(node.op) || node.op == Op::unsqueeze ? 0 : rank - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_reduction(node.op) && has_axis(node.immediate, axis)) {
      if (static_cast<Reduced>(node.mode) == Reduced::keep) ++own;
      if (shape[axis] == 1) continue;
      laid[axis] = static_cast<int8_t>(std::countr_zero(reduced_loops));
      reduced_loops &= reduced_loops - 1;
      continue;
    }
    while (node.op == Op::unsqueeze && has_axis(node.immediate, own)) ++own;
    if (shape[axis] != 1) laid[axis] = map[own];
    ++own;
  }
  return laid;
}

Placement place_elementwise(const ShapedGraph& shaped, NodeId root,
                            const std::function<bool(NodeId)>& is_stored) {
  const LoopSpace space = loops_over(shaped.shapes[root]);
  return walk(shaped, root, space, all_axes(space.extents.size()), is_stored);
}

Placement place(const ShapedGraph& shaped, NodeId root,
                const std::function<bool(NodeId)>& is_stored) {
  Placement plain = place_elementwise(shaped, root, is_stored);
  const LoopSpace& space = plain.space;
  const AxisMask all = all_axes(space.extents.size());

  // The loops become those of the last reduction that the root has the shape of, before or after.
  for (const NodeId reduction : plain.misfits) {
    const LoopSpace own = own_loops(shaped, reduction);
    const std::vector<AxisMap>& maps = plain.uses[reduction];
    if (maps.size() > 1) continue;
    if (loops_of(maps[0]) == all) return walk(shaped, root, own, kept_loops(own), is_stored);
    if (own.extents == space.extents && loops_of(maps[0]) == kept_loops(own)) {
      return walk(shaped, root, own, all, is_stored);
    }
  }
  return plain;
}

}  // namespace tiledag::detail
