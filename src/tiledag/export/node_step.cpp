#include <tiledag/export/node_step.h>

#include <fmt/format.h>

namespace tiledag::detail::exporting {

void write_node_step(const OpenNode& open, const OpenCpuKernel& kernel, size_t number,
                     CodeWriter& code) {
  Guards guards;
  for (const std::string& refusal : kernel.refusals) guards.refuse_if(refusal);
  std::vector<std::string> strides;
  for (size_t slot = 0; slot < kernel.probe_slots.size(); ++slot) {
    const std::vector<Operand>& operands = kernel.probe_slots[slot].operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      const int unit = operands[i].storage == Storage::index ? 1 : size_of(operands[i].dtype);
      for (size_t axis = 0; axis < operands[i].strides.size(); ++axis) {
        const std::string stride = open.stride_text(operands[i], operands[i].strides[axis]);
        const int64_t planned = kernel.kernel.slots[slot].operands[i].strides[axis];
        if (is_compiled_in(planned)) {
          guards.equal(stride, planned);
        } else {
          strides.push_back(product_of({stride, std::to_string(unit)}));
        }
      }
    }
  }
  guards.write(code);

  code.open("const int64_t params[] =");
  for (size_t i = 0; i < kernel.params.size(); ++i)
    code.line("{}, /* {} */", kernel.params[i], kernel.kernel.params[i].first);
  if (!strides.empty()) code.line("{}, /* strides */", joined(strides));
  code.close(";");
  write_arguments(open, code);
  code.line("return $_launch(call, $_kernel{}, operands, scalars, params, {}, {}, {});", number,
            kernel.units, kernel.useful_tasks, kernel.kernel.scratch_bytes);
}

}  // namespace tiledag::detail::exporting
