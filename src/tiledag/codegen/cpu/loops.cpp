#include <tiledag/codegen/cpu/loops.h>

namespace tiledag::detail {

void step_past(const Ir& ir, const char* name, IrValue length, int step,
               const std::function<void(IrValue)>& body) {
  if (length == ir.i64(1)) {
    body(ir.i64(0));
    return;
  }
  const Ir::Variable next = ir.variable(ir.i64(0), name);
  ir.repeat(name, [&] {
    IrValue at = ir.get(next);
    body(at);
    ir.set(next, ir.add(at, ir.i64(step)));
    return ir.compare(LLVMIntSLT, ir.get(next), length);
  });
}

void cover_run(const Ir& ir, IrValue length, int lanes, bool may_overlap,
               const std::function<void(IrValue, int)>& body) {
  IrValue covered = ir.i64(0);
  if (lanes > 1) {
    IrValue has_vector = ir.compare(LLVMIntSGE, length, ir.i64(lanes));
    covered = may_overlap ? ir.select(has_vector, length, covered)
                          : ir.binary(LLVMAnd, length, ir.i64(-lanes));
    ir.when(has_vector, [&] {
      ir.step_over("vector", covered, lanes, [&](IrValue at, IrValue) { body(at, lanes); });
    });
  }
  ir.when(ir.compare(LLVMIntSLT, covered, length), [&] {
    ir.count_to("rest", ir.sub(length, covered), [&](IrValue i) { body(ir.add(covered, i), 1); });
  });
}

}  // namespace tiledag::detail
