#include <tiledag/nodes/matmul/cpu/cpu_frame.h>

namespace tiledag::detail::gemm {

ProductFrame::ProductFrame(const Frame& node, const CpuProductPlan& plan)
    : ir(node.ir),
      schedule(plan.schedule),
      node_(node),
      is_in_place_(plan.product.out.is_in_place()),
      x_(ir, plan.product.x, node.slot(0), {Axis::m, Axis::k}),
      y_(ir, plan.product.y, node.slot(1), {Axis::k, Axis::n}),
      out_(ir, plan.product.out, node.slot(2), {Axis::m, Axis::n}) {
  for (size_t i = 0; i < kWordNames.size() + plan.product.outer_rank(); ++i)
    words_.push_back(node.param(i));
}

void ProductFrame::for_range(const char* name, IrValue begin, IrValue end, IrValue step,
                             const std::function<void(IrValue)>& body) const {
  ir.when(ir.compare(LLVMIntSLT, begin, end), [&] {
    const Ir::Variable at = ir.variable(begin, name);
    ir.repeat(name, [&] {
      IrValue here = ir.get(at);
      body(here);
      ir.set(at, ir.add(here, step));
      return ir.compare(LLVMIntSLT, ir.get(at), end);
    });
  });
}

void ProductFrame::move_outer(std::initializer_list<Place*> places, int first, int end,
                              IrValue number) const {
  for (int axis = end; axis-- > first;) {
    IrValue extent = words_[kWordNames.size() + axis];
    IrValue coordinate = axis == first ? number : ir.binary(LLVMURem, number, extent);
    if (axis > first) number = ir.binary(LLVMUDiv, number, extent);
    for (Place* place : places) *place = place->moved_outer(axis, coordinate);
  }
}

IrValue ProductFrame::piece_row(IrValue piece, IrValue product, IrValue row) const {
  IrValue matrix = ir.add(ir.mul(piece, word(Word::products)), product);
  return ir.offset(node_.workspace(),
                   ir.mul(ir.add(ir.mul(matrix, word(Word::m)), row), word(Word::piece_pitch)));
}

void ProductFrame::for_each_unit(const std::function<void(const Unit&)>& body) const {
  node_.for_each_unit([&](IrValue number) {
    const auto take = [&](Word count) {
      IrValue digit = ir.binary(LLVMURem, number, word(count));
      number = ir.binary(LLVMUDiv, number, word(count));
      return digit;
    };
    IrValue column = ir.mul(take(Word::column_units), word(Word::unit_columns));
    IrValue row = ir.mul(take(Word::row_units), word(Word::unit_rows));
    IrValue piece = schedule.has_pieces ? take(Word::pieces) : ir.i64(0);
    Unit unit = {
        .x = x_.moved(Axis::m, row),
        .y = y_.moved(Axis::n, column),
        .out = out_.moved(Axis::m, row).moved(Axis::n, column),
        .rows = schedule.one_row ? ir.i64(1)
                                 : ir.min(word(Word::unit_rows), ir.sub(word(Word::m), row)),
        .columns = ir.min(word(Word::unit_columns), ir.sub(word(Word::n), column)),
        .first_column = column,
        .piece = piece,
        .piece_sums = schedule.has_pieces ? ir.offset(piece_row(piece, number, row),
                                                      ir.mul(column, size_of(schedule.dtype)))
                                          : nullptr};
    move_outer({&unit.x, &unit.y, &unit.out}, 0, schedule.batch_axes, number);
    body(unit);
  });
}

void ProductFrame::for_each_step(const Unit& unit,
                                 const std::function<void(const DepthBlock&)>& body) const {
  const auto start_of = [&](IrValue piece) {
    return ir.binary(LLVMUDiv, ir.mul(piece, word(Word::steps)), word(Word::pieces));
  };
  IrValue begin = schedule.has_pieces ? start_of(unit.piece) : ir.i64(0);
  IrValue end = schedule.has_pieces ? start_of(ir.add(unit.piece, ir.i64(1))) : word(Word::steps);
  for_range("step", begin, end, 1, [&](IrValue number) {
    const bool has_summed = schedule.summed_axes > 0;
    IrValue block = has_summed ? ir.binary(LLVMURem, number, word(Word::depth_blocks)) : number;
    IrValue k = ir.mul(block, word(Word::block_depth));
    DepthBlock step = {.x = unit.x.moved(Axis::k, k),
                       .y = unit.y.moved(Axis::k, k),
                       .k = k,
                       .depth = ir.min(word(Word::block_depth), ir.sub(word(Word::k), k)),
                       .is_first = ir.compare(LLVMIntEQ, number, begin),
                       .is_last = ir.compare(LLVMIntEQ, ir.add(number, ir.i64(1)), end)};
    if (has_summed) {
      move_outer({&step.x, &step.y}, schedule.batch_axes,
                 schedule.batch_axes + schedule.summed_axes,
                 ir.binary(LLVMUDiv, number, word(Word::depth_blocks)));
    }
    body(step);
  });
}

void ProductFrame::store_row(const Place& out, IrValue columns,
                             const std::function<IrValue(IrValue, int)>& sums_at) const {
  const Line line = out.line(Axis::n);
  const auto store = [&](IrValue column, int lanes, IrValue left) {
    line.store(column, sums_at(ir.mul(column, size_of(schedule.dtype)), lanes), left);
  };
  const int wide = schedule.store_lanes;
  const int lanes = schedule.lanes;
  IrValue done = wide > lanes ? round_down(columns, wide) : ir.i64(0);
  if (wide > lanes)
    for_range("store", ir.i64(0), done, wide, [&](IrValue at) { store(at, wide, nullptr); });

  // The last vector overlaps the one before it, unless there is none, or an output is an input.
  IrValue last = ir.sub(columns, ir.i64(lanes));
  IrValue end = round_down(columns, lanes);
  if (!is_in_place_) end = ir.select(ir.compare(LLVMIntSLT, last, ir.i64(0)), end, columns);
  for_range("store.rest", done, end, lanes,
            [&](IrValue at) { store(ir.min(at, last), lanes, nullptr); });
  ir.when(ir.compare(LLVMIntSLT, end, columns), [&] { store(end, lanes, ir.sub(columns, end)); });
}

void ProductFrame::finish(const Unit& unit, IrValue sums, IrValue first_row, IrValue rows,
                          IrValue first_column, IrValue columns) const {
  const int size = size_of(schedule.dtype);
  count_to("finish", rows, [&](IrValue number) {
    IrValue row = ir.add(first_row, number);
    IrValue from = ir.offset(sums, ir.mul(number, word(Word::sums_pitch)));
    const auto sums_at = [&](IrValue bytes, int lanes) {
      return load_words(ir.offset(from, bytes), lanes);
    };
    if (!schedule.has_pieces)
      return store_row(unit.out.moved(Axis::m, row).moved(Axis::n, first_column), columns, sums_at);
    IrValue to = ir.offset(
        unit.piece_sums, ir.add(ir.mul(row, word(Word::piece_pitch)), ir.mul(first_column, size)));
    for_range("keep", ir.i64(0), ir.mul(columns, size), schedule.lanes * size, [&](IrValue bytes) {
      ir.store(sums_at(bytes, schedule.lanes), ir.offset(to, bytes));
    });
  });
}

void ProductFrame::add_pieces() const {
  node_.for_each_unit([&](IrValue number) {
    IrValue row = ir.binary(LLVMURem, number, word(Word::m));
    IrValue product = ir.binary(LLVMUDiv, number, word(Word::m));
    Place out = out_.moved(Axis::m, row);
    move_outer({&out}, 0, schedule.batch_axes, product);
    store_row(out, word(Word::n), [&](IrValue bytes, int lanes) {
      const Ir::Variable total = ir.variable(zeros(lanes), "total");
      count_to("piece", word(Word::pieces), [&](IrValue piece) {
        IrValue sums = load_words(ir.offset(piece_row(piece, product, row), bytes), lanes);
        ir.set(total, ir.binary(LLVMFAdd, ir.get(total), sums));
      });
      return ir.get(total);
    });
  });
}

void ProductFrame::accumulate(Ir::Variable sum, IrValue x, IrValue y) const {
  // fmuladd is fused wherever the machine can, and is no call to libm where it cannot.
  ir.set(sum, schedule.pairs ? add_pair_products(ir.get(sum), x, y)
                             : ir.intrinsic("llvm.fmuladd", {x, y, ir.get(sum)}));
}

IrValue ProductFrame::add_pair_products(IrValue sum, IrValue x, IrValue y) const {
  const int lanes = Ir::lanes_of(sum);
  const int width = std::min(lanes, ir.target().vector_bytes() / 4);
  IrType sums = ir.type_of(DType::f32, width);
  IrType pairs = LLVMVectorType(LLVMBFloatTypeInContext(LLVMGetTypeContext(sums)), 2 * width);
  const std::string name = ir.target().is_x86()
                               ? "llvm.x86.avx512bf16.dpbf16ps." + std::to_string(32 * width)
                               : "llvm.aarch64.neon.bfdot.v4f32.v8bf16";
  std::vector<IrValue> parts;
  for (int first = 0; first < lanes; first += width) {
    parts.push_back(ir.call(
        name, {ir.subvector(sum, first, width), ir.bitcast(ir.subvector(x, first, width), pairs),
               ir.bitcast(ir.subvector(y, first, width), pairs)}));
  }
  return ir.concatenate(parts);
}

}  // namespace tiledag::detail::gemm
