// An optimiser's step with 13 inputs, which writes its three outputs over the first three.
#ifndef LAMB_STEP_DAG_H
#define LAMB_STEP_DAG_H

#include "atvoss/util/dag.h"
#include "atvoss/util/placeholder.h"
#include "atvoss/util/vec.h"

namespace Ops {
namespace Base {
namespace Placeholder {
template <class U, class Attr = InAttr<>>
struct In12 : public Holder<U, Attr, 12> {};

template <class U, class Attr>
struct IsInHolder<In12<U, Attr>> {
  constexpr static bool Value = true;
};
}  // namespace Placeholder
}  // namespace Base
}  // namespace Ops

namespace LambStepOp {
using namespace AscendC;
using namespace Ops::Base;

constexpr int CAST_MODE_NONE = 0;
constexpr uint32_t CAST_MODE_RINT = 1;

// g = grad / lossScale
// m = beta1 * m + (1 - beta1) * g
// v = beta2 * v + (1 - beta2) * g * g
// var -= lr * trust * (m / (1 - beta1Power) / (sqrt(v / (1 - beta2Power)) + eps) + decay * var)
template <typename U, typename T = float>
struct LambStepDag {
  using Scalar = Placeholder::ScalarAttr<true>;
  using One = MAKE_CONST(T, 1);

  template <class Input>
  using Widened = Bind<Vec::Cast<T, U, CAST_MODE_NONE>, Bind<Vec::CopyIn<U>, Input>>;
  using OpVar = Widened<Placeholder::In0<U>>;
  using OpM = Widened<Placeholder::In1<U>>;
  using OpV = Widened<Placeholder::In2<U>>;
  using Beta1Power = Placeholder::In3<U, Scalar>;
  using Beta2Power = Placeholder::In4<U, Scalar>;
  using Lr = Placeholder::In5<U, Scalar>;
  using Beta1 = Placeholder::In6<U, Scalar>;
  using Beta2 = Bind<Vec::Duplicate<T>, Placeholder::In7<U, Scalar>>;
  using Eps = Widened<Placeholder::In8<U, Scalar>>;
  using Decay = Placeholder::In9<U, Scalar>;
  using Trust = Placeholder::In10<U, Scalar>;
  using LossScale = Placeholder::In11<U, Scalar>;
  using OpG = Bind<Vec::Divs<T>, Widened<Placeholder::In12<U>>, LossScale>;

  using OpNewM =
      Bind<Vec::Axpy<T>, Bind<Vec::Muls<T>, OpM, Beta1>, OpG, Bind<Vec::Subs<T>, One, Beta1>>;
  using OpSquare = Bind<Vec::Mul<T>, OpG, OpG>;
  using OpNewV = Bind<Vec::FusedMulAdd<T>, Bind<Vec::Mul<T>, OpV, Beta2>, OpSquare,
                      Bind<Vec::Sub<T>, One, Beta2>>;
  using OpMHat = Bind<Vec::Divs<T>, OpNewM, Bind<Vec::Subs<T>, One, Beta1Power>>;
  using OpVHat = Bind<Vec::Divs<T>, OpNewV, Bind<Vec::Subs<T>, One, Beta2Power>>;
  using OpRoot = Bind<Vec::Add<T>, Bind<Vec::Sqrt0ULP<U, T>, OpVHat>, Eps>;
  using OpUpdate = Bind<Vec::Axpy<T>, Decay, Bind<Vec::DivHighPrecision<T>, OpMHat, OpRoot>, OpVar>;
  using OpNewVar =
      Bind<Vec::Sub<T>, OpVar, Bind<Vec::Muls<T>, OpUpdate, Bind<Vec::Muls<T>, Lr, Trust>>>;

  template <class Output, class Wide>
  using Narrowed = Bind<Vec::CopyOut<U>, Output, Bind<Vec::Cast<U, T, CAST_MODE_RINT>, Wide>>;
  using Outputs =
      Elems<Narrowed<Placeholder::Out0<U>, OpNewVar>, Narrowed<Placeholder::Out1<U>, OpNewM>,
            Narrowed<Placeholder::Out2<U>, OpNewV>>;
  using MemCfg = MemOptCfg<MemLevel::LEVEL_2>;
  using OpDag = DAGSch<Outputs, void, MemCfg>;
};
}  // namespace LambStepOp

#endif
