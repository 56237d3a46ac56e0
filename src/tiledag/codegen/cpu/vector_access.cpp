#include <algorithm>

#include <tiledag/codegen/cpu/vector_access.h>

namespace tiledag::detail {
namespace {

IrValue backward(const Ir& ir, IrValue vector) {
  const int lanes = Ir::lanes_of(vector);
  return ir.shuffle(vector, nullptr, lanes, [&](int lane) { return lanes - 1 - lane; });
}

}  // namespace

IrValue load_vector(const Ir& ir, DType dtype, int lanes, VectorPlace place) {
  const int size = size_of(dtype);
  IrType vector = ir.type_of(dtype, lanes);
  if (lanes == 1) return ir.load(vector, place.first);

  std::vector<IrValue> parts;
  switch (place.access) {
    case CpuAccess::reversed:
      return backward(ir, ir.load(vector, ir.offset(place.first, (1 - lanes) * size)));
    case CpuAccess::spaced: {
      // The last load ends at the last element, since the gap after that may not be the tensor's.
      const int span = (lanes - 1) * place.step + 1;
      const auto start_of = [&](int part) { return std::min(part * lanes, span - lanes); };
      for (int part = 0; part < place.step; ++part)
        parts.push_back(ir.load(vector, ir.offset(place.first, start_of(part) * size)));
      return ir.shuffle(ir.concatenate(parts), nullptr, lanes, [&](int lane) {
        const int part = lane * place.step / lanes;
        return part * lanes + lane * place.step - start_of(part);
      });
    }
    case CpuAccess::strided:
      for (int lane = 0; lane < lanes; ++lane, place.first = ir.offset(place.first, place.stride))
        parts.push_back(ir.load(ir.type_of(dtype), place.first));
      return ir.concatenate(parts);
    default: return ir.load(vector, place.first);
  }
}

void store_vector(const Ir& ir, IrValue value, VectorPlace place) {
  const int lanes = Ir::lanes_of(value);
  if (lanes > 1 && place.access == CpuAccess::reversed) {
    ir.store(backward(ir, value),
             ir.offset(place.first, (1 - lanes) * Ir::element_bits(value) / 8));
  } else if (lanes > 1 && place.access == CpuAccess::strided) {
    for (int lane = 0; lane < lanes; ++lane, place.first = ir.offset(place.first, place.stride))
      ir.store(ir.lane(value, lane), place.first);
  } else {
    ir.store(value, place.first);
  }
}

}  // namespace tiledag::detail
