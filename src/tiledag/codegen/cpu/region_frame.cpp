#include <tiledag/codegen/cpu/region_frame.h>

namespace tiledag::detail {

RegionFrame::RegionFrame(const Ir& ir, const FlatGraph& graph, const CpuSchedule& schedule,
                         MathLibrary math)
    : ir(ir),
      graph(graph),
      schedule(schedule),
      math_(math),
      layout_(schedule.axes, schedule.operands.size()),
      nodes_(graph.inputs.size(), -1),
      origin_{{}, ir.i64(1), ir.i64(1), ir.i64(0), ir.i64(0), ir.i64(0)} {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::input) nodes_[graph[id].immediate] = id;
  }
  for (const GraphOutput& output : graph.outputs) nodes_.push_back(output.value);
  for (size_t i = 0; i < operand_count(); ++i) {
    IrValue entry = ir.offset(ir.parameter(Ir::operands), static_cast<int64_t>(i * sizeof(void*)));
    origin_.addresses.push_back(Ir::named(ir.load(ir.pointer_type(), entry), name_of(i) + ".base"));
  }
  // All are read before the loops, where LLVM sees that they stay the same, and drops the unused.
  for (size_t i = 0; i < layout_.word_count(); ++i) {
    IrValue address =
        ir.offset(ir.parameter(Ir::params), static_cast<int64_t>(i * sizeof(int64_t)));
    words_.push_back(ir.load(ir.integer_type(64), address));
  }
}

DType RegionFrame::dtype_of(size_t operand) const {
  return is_output(operand) ? graph[nodes_[operand]].dtype : graph.inputs[operand].dtype;
}

const std::string& RegionFrame::name_of(size_t operand) const {
  return is_output(operand) ? graph.outputs[operand - graph.inputs.size()].name
                            : graph.inputs[operand].name;
}

IrValue RegionFrame::word(size_t index, std::string_view name) const {
  return Ir::named(words_[index], name);
}

IrValue RegionFrame::axis_word(int axis, CpuParams::AxisWord which) const {
  constexpr const char* kNames[] = {"extent", "block", "count"};
  return word(layout_.axis_word(axis, which), kNames[which]);
}

IrValue RegionFrame::stride(size_t operand, int axis) const {
  return axis < 0 ? ir.i64(0)
                  : word(layout_.stride_word(operand, axis), name_of(operand) + ".stride");
}

IrValue RegionFrame::buffer(size_t operand) const {
  return Ir::named(
      ir.offset(ir.parameter(Ir::scratch), word(layout_.buffer_word(operand), "offset")),
      name_of(operand) + ".buffer");
}

IrValue RegionFrame::prefetch_distance(size_t operand) const {
  return word(layout_.prefetch_word(operand), "distance");
}

std::vector<IrValue> RegionFrame::row_addresses(const Tile& tile, IrValue row) const {
  std::vector<IrValue> addresses = tile.addresses;
  for (size_t i = 0; i < operand_count(); ++i) {
    if (is_staged(access(i))) {
      addresses[i] = ir.offset(
          buffer(i), ir.mul(ir.mul(ir.add(tile.rows_before, row), word(CpuParams::pitch, "pitch")),
                            size_of(dtype_of(i))));
    } else if (row != ir.i64(0)) {
      addresses[i] = Ir::named(ir.offset(addresses[i], ir.mul(row, stride(i, schedule.row_axis))),
                               name_of(i) + ".row");
    }
  }
  return addresses;
}

Scope RegionFrame::outermost_scope() const {
  Scope scope(ir, graph, math_);
  provide_scalars(scope, CpuAccess::uniform, origin_.addresses);
  std::vector<NodeId> wanted(nodes_.begin() + static_cast<ptrdiff_t>(graph.inputs.size()),
                             nodes_.end());
  for (const Node& node : graph.nodes) {
    if (is_reduction(node.op)) wanted.push_back(node.args[0]);
  }
  scope.compute_ready_part_of(wanted);
  return scope;
}

IrValue RegionFrame::load_scalar(size_t operand, IrValue address) const {
  const AtOrigin here = at_operand(graph, operand);
  if (schedule.operands[operand].is_index) return ir.address_bits(address);
  return Ir::named(ir.load(ir.type_of(dtype_of(operand)), address), name_of(operand));
}

void RegionFrame::provide_scalars(Scope& scope, CpuAccess kind,
                                  const std::vector<IrValue>& addresses) const {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (access(i) != kind || nodes_[i] < 0 || scope.knows(nodes_[i])) continue;
    scope.provide(nodes_[i], load_scalar(i, addresses[i]));
  }
}

Tile RegionFrame::enter(Tile tile, int axis, IrValue coordinate) const {
  IrValue first = coordinate;
  if (axis == schedule.row_axis || axis == schedule.column_axis) {
    IrValue block = axis_word(axis, CpuParams::block);
    first = ir.mul(coordinate, block);
    IrValue is_last =
        ir.compare(LLVMIntEQ, ir.add(coordinate, ir.i64(1)), axis_word(axis, CpuParams::count));
    IrValue length = ir.select(is_last, ir.sub(axis_word(axis, CpuParams::extent), first), block);
    if (axis == schedule.row_axis) {
      tile.rows = Ir::named(length, "rows");
      if (axis >= schedule.unit_axes) tile.rows_before = first;
    } else {
      tile.columns = Ir::named(length, "columns");
      tile.first_column = first;
    }
  }
  if (axis == 0 && schedule.has_pieces) tile.piece = coordinate;
  for (size_t i = 0; i < operand_count(); ++i) {
    const bool moves = access(i) != CpuAccess::uniform || (schedule.has_pieces && is_output(i));
    if (moves) tile.addresses[i] = ir.offset(tile.addresses[i], ir.mul(first, stride(i, axis)));
  }
  return tile;
}

void RegionFrame::walk(const Tile& outer, int first_axis, int end_axis, IrValue begin, IrValue end,
                       const std::function<void(const Tile&)>& body) const {
  // An odometer: the only divisions find where it starts.
  std::vector<Ir::Variable> coordinates(end_axis);
  IrValue rest = begin;
  for (int axis = end_axis; axis-- > first_axis;) {
    const bool divides = axis > first_axis && rest != ir.i64(0);
    IrValue count = divides ? axis_word(axis, CpuParams::count) : nullptr;
    coordinates[axis] =
        ir.variable(divides ? ir.binary(LLVMURem, rest, count) : rest, "coordinate");
    if (divides) rest = ir.binary(LLVMUDiv, rest, count);
  }
  ir.count_to(first_axis == 0 ? "unit" : "segment", ir.sub(end, begin), [&](IrValue) {
    Tile tile = outer;
    for (int axis = first_axis; axis < end_axis; ++axis)
      tile = enter(std::move(tile), axis, ir.get(coordinates[axis]));
    body(tile);

    IrValue carry = ir.i64(1);
    for (int axis = end_axis; axis-- > first_axis;) {
      IrValue next = ir.add(ir.get(coordinates[axis]), carry);
      IrValue wraps = ir.compare(LLVMIntEQ, next, axis_word(axis, CpuParams::count));
      ir.set(coordinates[axis], axis == first_axis ? next : ir.select(wraps, ir.i64(0), next));
      carry = ir.resize(wraps, 64, false);
    }
  });
}

void RegionFrame::for_each_unit(const std::function<void(const Tile&)>& body) const {
  walk(origin_, 0, schedule.unit_axes, ir.parameter(Ir::begin), ir.parameter(Ir::end), body);
}

void RegionFrame::for_each_segment(const Tile& unit,
                                   const std::function<void(const Tile&)>& body) const {
  const auto walk_range = [&](IrValue begin, IrValue end) {
    walk(unit, schedule.unit_axes, schedule.axes, begin, end, body);
  };
  IrValue segments = schedule.has_segments ? word(CpuParams::segments, "segments") : ir.i64(1);
  if (!schedule.has_pieces) {
    walk_range(ir.i64(0), segments);
    return;
  }
  const auto start_of = [&](IrValue piece) {
    return ir.binary(LLVMUDiv, ir.mul(piece, segments), axis_word(0, CpuParams::extent));
  };
  IrValue begin = start_of(unit.piece);
  IrValue end = start_of(ir.add(unit.piece, ir.i64(1)));
  ir.when(ir.compare(LLVMIntSLT, begin, end), [&] { walk_range(begin, end); });
}

}  // namespace tiledag::detail
