#pragma once

#include <tiledag/tiledag.h>

namespace example {

using namespace tiledag;

/// y = gate > 0 ? x * scale : 0. U is the tensors' type; the arithmetic is in float.
template <class U>
struct GatedScale {
  template <class Input>
  using Load = Bind<Vec::Cast<float, U, Round::NONE>, Bind<Vec::CopyInBrc<U>, Input>>;

  using X = Load<Placeholder::In0<U>>;
  using Gate = Load<Placeholder::In1<U>>;
  using Scale = Placeholder::Var<float, 0>;
  using Zero = MAKE_CONST(float, 0);

  using Open = Bind<Vec::Compare<uint8_t, float, Cmp::GT>, Gate, Zero>;
  using Scaled = Bind<Vec::Muls<float>, X, Scale>;
  using Y = Bind<Vec::Select<uint8_t, float, SelectMode::TENSOR_SCALAR>, Open, Scaled, Zero>;

  using Rounded = Bind<Vec::Cast<U, float, Round::RINT>, Y>;
  using OpDag = DAGSch<Elems<Bind<Vec::CopyOut<U>, Placeholder::Out0<U>, Rounded>>>;
};

}  // namespace example
