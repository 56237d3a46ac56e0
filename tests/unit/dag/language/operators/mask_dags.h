// A comparison with a bool output, and a ReLU that hands a packed mask to its gradient. The names
// are fully qualified.
#ifndef MASK_DAGS_H
#define MASK_DAGS_H

#include "atvoss/util/dag.h"
#include "atvoss/util/vec.h"

namespace MaskOps {
enum CompareMode { MODE_GT = 1, MODE_LE = 3 };

template <typename T>
struct LessEqualDag {
  using InputX1 = Ops::Base::Bind<Ops::Base::Vec::CopyInBrc<T>, Ops::Base::Placeholder::In0<T>>;
  using InputX2 = Ops::Base::Bind<Ops::Base::Vec::CopyInBrc<T>, Ops::Base::Placeholder::In1<T>>;
  using Mask = Ops::Base::Bind<Ops::Base::Vec::Compare<uint8_t, T, MODE_LE>, InputX1, InputX2>;
  using One = MAKE_CONST(uint8_t, 1);
  using Zero = MAKE_CONST(uint8_t, 0);
  using Ones = Ops::Base::Bind<Ops::Base::Vec::Duplicate<uint8_t>, One>;
  using Bytes = Ops::Base::Bind<Ops::Base::Vec::Select<uint8_t, uint8_t, 1>, Mask, Ones, Zero>;
  using OpCopyOut = Ops::Base::Bind<Ops::Base::Vec::CopyOut<uint8_t>,
                                    Ops::Base::Placeholder::Out0<uint8_t>, Bytes>;
  using OpDag = Ops::Base::DAGSch<Ops::Base::Elems<OpCopyOut>>;
};

using namespace Ops::Base;

template <typename T>
struct ReluWithMaskDag {
  using Zero = MAKE_CONST(T, 0);
  using X = Bind<Vec::CopyIn<T>, Placeholder::In0<T>>;
  using Mask = Bind<Vec::Compare<uint8_t, T, MODE_GT>, X, Zero>;
  using OutY = Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Bind<Vec::Relu<T>, X>>;
  using OutMask = Bind<Vec::CopyOut<uint8_t>, Placeholder::Out1<uint1_t>, Mask>;
  using OpDag = DAGSch<Elems<OutY, OutMask>>;
};

template <typename T>
struct ReluGradDag {
  using Zero = MAKE_CONST(T, 0);
  using Grad = Bind<Vec::CopyIn<T>, Placeholder::In0<T>>;
  using Mask = Bind<Vec::CopyIn<uint8_t>, Placeholder::In1<uint1_t>>;
  using Kept = Bind<Vec::Select<uint8_t, T, 1>, Mask, Grad, Zero>;
  using OpDag = DAGSch<Elems<Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Kept>>>;
};
}  // namespace MaskOps

#endif
