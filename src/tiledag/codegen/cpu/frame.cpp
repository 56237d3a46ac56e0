#include <tiledag/codegen/cpu/frame.h>

#include <algorithm>

#include <tiledag/base/fail.h>
#include <tiledag/codegen/cpu/emit_cpu.h>
#include <tiledag/dag/text/graph_text.h>

namespace tiledag::detail {
namespace {

int64_t stride_unit(const Operand& operand) {
  return operand.storage == Storage::index ? 1 : size_of(operand.dtype);
}

bool is_fixed_stride(int64_t stride) { return stride == 0 || stride == 1; }

bool moves_along(const Operand& operand, AxisMask axes) {
  for (size_t axis = 0; axis < operand.strides.size(); ++axis) {
    if (has_axis(axes, axis) && operand.strides[axis] != 0) return true;
  }
  return false;
}

std::vector<NodeId> output_nodes(const FlatGraph& graph) {
  std::vector<NodeId> nodes;
  nodes.reserve(graph.outputs.size());
  for (const GraphOutput& output : graph.outputs) nodes.push_back(output.value);
  return nodes;
}

std::vector<IrValue> computed_outputs(const FlatGraph& graph, Scope scope,
                                      const std::function<IrValue(size_t)>& input) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::input && !scope.knows(id))
      scope.provide(id, input(graph[id].immediate));
  }
  const std::vector<NodeId> nodes = output_nodes(graph);
  scope.compute(nodes);
  std::vector<IrValue> values;
  values.reserve(nodes.size());
  for (const NodeId id : nodes) values.push_back(scope.stored_form(id));
  return values;
}

bool has_masked_access(const CpuTarget& target, DType dtype) {
  return target.has_mask_registers() ||
         (target.instructions == InstructionSet::avx2 && size_of(dtype) >= 4);
}

/// `args` has the alignment at `alignment_place`, which newer releases of LLVM do not take.
IrValue masked_access(const Ir& ir, std::string_view name, IrType vector, std::vector<IrValue> args,
                      int alignment_place) {
  LLVMModuleRef module =
      LLVMGetGlobalParent(LLVMGetBasicBlockParent(LLVMGetInsertBlock(ir.builder())));
  IrType overloads[] = {vector, ir.pointer_type()};
  IrValue callee = LLVMGetIntrinsicDeclaration(
      module, LLVMLookupIntrinsicID(name.data(), name.size()), overloads, std::size(overloads));
  if (LLVMCountParams(callee) < args.size()) args.erase(args.begin() + alignment_place);
  return LLVMBuildCall2(ir.builder(), LLVMGlobalGetValueType(callee), callee, args.data(),
                        args.size(), "");
}

}  // namespace

SlotCursor::SlotCursor(const Ir& ir, const Shared& shared, MathLibrary math)
    : ir_(&ir), shared_(&shared), scope_(ir, shared.lowered, math) {
  const Slot& slot = *shared.slot;
  for (size_t i = 0; i < slot.operands.size(); ++i) {
    IrValue word = ir.offset(ir.parameter(Ir::operands),
                             static_cast<int64_t>((slot.first_operand + i) * sizeof(void*)));
    addresses_.push_back(ir.load(ir.pointer_type(), word));
  }
  *this = hoisted(all_axes(slot.rank()));
}

IrValue SlotCursor::stride(size_t operand, int axis) const {
  return shared_->strides[operand][axis];
}

SlotCursor SlotCursor::moved(int axis, IrValue steps) const {
  SlotCursor cursor = *this;
  for (size_t i = 0; i < addresses_.size(); ++i) {
    if (shared_->slot->operands[i].strides[axis] == 0 || steps == ir_->i64(0)) continue;
    cursor.addresses_[i] = ir_->offset(addresses_[i], ir_->mul(steps, stride(i, axis)));
  }
  return cursor;
}

SlotCursor SlotCursor::hoisted(AxisMask varying, Lanes lanes) const {
  const FlatGraph& graph = shared_->lowered;
  const Slot& slot = *shared_->slot;
  SlotCursor cursor = *this;
  const auto hoist = [&](AxisMask moving) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const size_t input = graph[id].immediate;
      if (graph[id].op == Op::input && input < slot.input_count && !cursor.scope_.knows(id) &&
          !moves_along(slot.operands[input], moving)) {
        cursor.scope_.provide(id, read(input, lanes));
      }
    }
    cursor.scope_.compute_ready_part_of(output_nodes(graph));
  };
  const AxisMask across = lanes.axis < 0 || lanes.count == 1 ? 0 : AxisMask{1} << lanes.axis;
  hoist(varying | across);
  if ((across & ~varying) != 0) {
    cursor.scope_ = cursor.scope_.nested(lanes.count);
    hoist(varying);
  }
  return cursor;
}

SlotCursor SlotCursor::streaming() const {
  SlotCursor cursor = *this;
  cursor.streams_ = true;
  return cursor;
}

std::vector<IrValue> SlotCursor::compute(int lanes,
                                         const std::function<IrValue(size_t)>& input) const {
  return computed_outputs(shared_->lowered, scope_.nested(lanes), input);
}

std::vector<IrValue> SlotCursor::run(Lanes lanes, std::span<const IrValue> results) const {
  const FlatGraph& graph = shared_->lowered;
  const Slot& slot = *shared_->slot;
  Scope scope = scope_.nested(lanes.count);
  for (NodeId id = 0; id < graph.size() && lanes.count > 1 && lanes.step == 1; ++id) {
    const size_t input = graph[id].immediate;
    if (graph[id].op != Op::input || input >= slot.input_count || scope.knows(id)) continue;
    const Operand& operand = slot.operands[input];
    if (operand.storage == Storage::index && lanes.axis >= 0 && operand.strides[lanes.axis] == 1)
      scope.provide_counting(id, read(input, lanes), read(input, {}));
  }
  return computed_outputs(graph, scope, [&](size_t input) {
    return input < slot.input_count ? read(input, lanes) : results[input - slot.input_count];
  });
}

IrValue SlotCursor::load(Lanes lanes) const { return run(lanes, {})[0]; }

void SlotCursor::store(Lanes lanes, std::span<const IrValue> results) const {
  size_t output = shared_->slot->input_count;
  for (IrValue value : run(lanes, results)) write(output++, lanes, value);
}

void SlotCursor::prefetch(int axis, int places) const {
  for (size_t i = 0; i < shared_->slot->input_count; ++i) {
    const Operand& operand = shared_->slot->operands[i];
    if (operand.storage == Storage::index || operand.strides[axis] == 0) continue;
    const int bytes = operand.strides[axis] == 1 ? places * size_of(operand.dtype) : 1;
    for (int byte = 0; byte < bytes; byte += kCacheLineBytes)
      ir_->prefetch(ir_->offset(addresses_[i], byte));
  }
}

IrValue SlotCursor::read(size_t number, Lanes lanes) const {
  const Ir& ir = *ir_;
  const Operand& operand = shared_->slot->operands[number];
  const bool is_index = operand.storage == Storage::index;
  IrValue first = addresses_[number];
  if (lanes.count == 1 || lanes.axis < 0 || operand.strides[lanes.axis] == 0)
    return is_index ? ir.address_bits(first) : ir.load(ir.type_of(operand.dtype), first);

  IrValue apart = ir.mul(stride(number, lanes.axis), lanes.step);
  if (is_index) {
    return ir.add(ir.splat(ir.address_bits(first), lanes.count),
                  ir.mul(ir.lane_numbers(64, lanes.count), ir.splat(apart, lanes.count)));
  }
  IrType vector = ir.type_of(operand.dtype, lanes.count);
  if (operand.strides[lanes.axis] == 1 && lanes.step == 1) {
    if (lanes.active == nullptr) return ir.load(vector, first);
    if (has_masked_access(ir.target(), operand.dtype)) {
      return masked_access(ir, "llvm.masked.load", vector,
                           {first, ir.constant(DType::i32, 1),
                            ir.first_lanes(lanes.active, lanes.count), LLVMConstNull(vector)},
                           1);
    }
  }
  // The idle lanes read the last element again.
  IrValue last = lanes.active != nullptr ? ir.sub(lanes.active, ir.i64(1)) : nullptr;
  std::vector<IrValue> parts;
  for (int lane = 0; lane < lanes.count; ++lane) {
    IrValue place = last != nullptr && lane > 0 ? ir.min(ir.i64(lane), last) : ir.i64(lane);
    parts.push_back(ir.load(ir.type_of(operand.dtype), ir.offset(first, ir.mul(place, apart))));
  }
  return ir.concatenate(parts);
}

void SlotCursor::write(size_t number, Lanes lanes, IrValue value) const {
  const Ir& ir = *ir_;
  const Operand& operand = shared_->slot->operands[number];
  IrValue first = addresses_[number];
  const bool is_adjacent = lanes.count > 1 && operand.strides[lanes.axis] == 1 && lanes.step == 1;
  if (const int bytes = lanes.count * size_of(operand.dtype);
      streams_ && is_adjacent && lanes.active == nullptr && bytes >= 16) {
    ir.store_streaming_if_aligned(value, first, std::min(bytes, ir.target().vector_bytes()));
    return;
  }
  if (lanes.count == 1 || (is_adjacent && lanes.active == nullptr)) {
    ir.store(value, first);
    return;
  }
  if (is_adjacent && has_masked_access(ir.target(), operand.dtype)) {
    masked_access(
        ir, "llvm.masked.store", LLVMTypeOf(value),
        {value, first, ir.constant(DType::i32, 1), ir.first_lanes(lanes.active, lanes.count)}, 2);
    return;
  }
  IrValue apart = ir.mul(stride(number, lanes.axis), lanes.step);
  if (lanes.active == nullptr) {
    for (int lane = 0; lane < lanes.count; ++lane, first = ir.offset(first, apart))
      ir.store(ir.lane(value, lane), first);
    return;
  }
  ir.count_to("lane", lanes.active, [&](IrValue lane) {
    ir.store(LLVMBuildExtractElement(ir.builder(), value, lane, ""),
             ir.offset(first, ir.mul(lane, apart)));
  });
}

Frame::Frame(const Ir& ir, std::span<const Slot> slots, const NamedNumbers& numbers,
             size_t workspace_operand, MathLibrary math)
    : ir(ir), numbers_(numbers), workspace_operand_(workspace_operand), math_(math) {
  size_t word = numbers.size();
  for (const Slot& slot : slots) {
    shared_.push_back({&slot, lower_for_cpu(slot.graph, ir.target()), {}});
    for (const Operand& operand : slot.operands) {
      std::vector<IrValue>& strides = shared_.back().strides.emplace_back();
      for (const int64_t stride : operand.strides)
        strides.push_back(is_fixed_stride(stride) ? ir.i64(stride * stride_unit(operand))
                                                  : number(word++));
    }
    cursors_.push_back({ir, shared_.back(), math});
  }
}

IrValue Frame::number(size_t place) const {
  IrValue value =
      ir.load(ir.integer_type(64),
              ir.offset(ir.parameter(Ir::params), static_cast<int64_t>(place * sizeof(int64_t))));
  return Ir::named(value, place < numbers_.size() ? numbers_[place].first : "stride");
}

IrValue Frame::number(std::string_view name) const {
  const auto found = std::ranges::find(numbers_, name, &NamedNumbers::value_type::first);
  if (found == numbers_.end()) internal_error(fmt::format("a kernel has no number {}", name));
  return number(found - numbers_.begin());
}

IrValue Frame::workspace() const {
  return ir.load(ir.pointer_type(),
                 ir.offset(ir.parameter(Ir::operands),
                           static_cast<int64_t>(workspace_operand_ * sizeof(void*))));
}

void Frame::for_each_unit(const std::function<void(IrValue)>& body) const {
  IrValue begin = ir.parameter(Ir::begin);
  ir.count_to("unit", ir.sub(ir.parameter(Ir::end), begin),
              [&](IrValue done) { body(ir.add(begin, done)); });
}

std::vector<IrValue> Frame::compute(const FlatGraph& graph, int lanes,
                                    std::span<const IrValue> inputs) const {
  std::vector<IrValue> outputs =
      emit_formula(ir, lower_for_cpu(graph, ir.target()), {inputs.begin(), inputs.end()}, math_);
  for (IrValue& output : outputs) output = ir.splat(output, lanes);
  return outputs;
}

std::vector<int64_t> node_params(std::span<const Slot> slots, const NamedNumbers& numbers) {
  std::vector<int64_t> words;
  for (const auto& [name, value] : numbers) words.push_back(value);
  for (const Slot& slot : slots) {
    for (const Operand& operand : slot.operands) {
      for (const int64_t stride : operand.strides) {
        if (!is_fixed_stride(stride)) words.push_back(stride * stride_unit(operand));
      }
    }
  }
  return words;
}

std::string node_frame_key(std::span<const Slot> slots, const NamedNumbers& numbers) {
  std::string key;
  for (const auto& [name, value] : numbers) key += name + ' ';
  for (const Slot& slot : slots) {
    key += fmt::format("\nslot of rank {} at {}:", slot.rank(), slot.first_operand);
    for (const Operand& operand : slot.operands) {
      key += operand.storage == Storage::index ? " i" : operand.in_place ? " p" : " m";
      for (const int64_t stride : operand.strides)
        key += stride == 0 ? '0' : stride == 1 ? '1' : 'n';
    }
    key += '\n' + print_graph(slot.graph);
  }
  return key;
}

}  // namespace tiledag::detail
