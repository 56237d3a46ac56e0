#pragma once

// dx = x <= threshold ? 0 : grad. The test is written this way round so that a NaN in x lets the
// gradient through.

#include <tiledag/dag/types/dag.h>
#include <tiledag/ops/library.h>

namespace tiledag::ops {

/// For f16, bf16 and f32, which are compared in f32.
template <class T>
struct ThresholdGradV2DDag {
  // clang-format off
  using Grad    = Bind<Vec::Cast<float, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Placeholder::In0<T>>>;
  using X       = Bind<Vec::Cast<float, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Placeholder::In1<T>>>;
  using Zero    = MAKE_CONST(float, 0);
  using Blocked = Bind<Vec::Compare<uint8_t, float, Cmp::LE>, X, Placeholder::Var<float, 0>>;
  using Dx      = Bind<Vec::Select<uint8_t, float, SelectMode::TENSOR_TENSOR>, Blocked, Zero, Grad>;
  using Rounded = Bind<Vec::Cast<T, float, Round::RINT>, Dx>;
  using OpDag   = DAGSch<Elems<Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Rounded>>>;
  // clang-format on
};

/// For i8 and u8, which reach f32 by way of f16, as on Ascend. The threshold keeps its fraction.
template <class T>
struct ThresholdGradV2D8BDag {
  template <class Input>
  using AsHalf = Bind<Vec::Cast<float16_t, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Input>>;

  // clang-format off
  using Grad    = Bind<Vec::Cast<float, float16_t, Round::NONE>, AsHalf<Placeholder::In0<T>>>;
  using X       = Bind<Vec::Cast<float, float16_t, Round::NONE>, AsHalf<Placeholder::In1<T>>>;
  using Zero    = MAKE_CONST(float, 0);
  using Blocked = Bind<Vec::Compare<uint8_t, float, Cmp::LE>, X, Placeholder::Var<float, 0>>;
  using Dx      = Bind<Vec::Select<uint8_t, float, SelectMode::TENSOR_TENSOR>, Blocked, Zero, Grad>;
  using DxHalf  = Bind<Vec::Cast<float16_t, float, Round::RINT>, Dx>;
  using Rounded = Bind<Vec::Cast<T, float16_t, Round::RINT>, DxHalf>;
  using OpDag   = DAGSch<Elems<Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Rounded>>>;
  // clang-format on
};

/// For i32, and also i16, i64 and f64. There is no cast, since f32 would lose digits.
template <class T>
struct ThresholdGradV2DInt32Dag {
  // clang-format off
  using Grad    = Bind<Vec::CopyInBrc<T>, Placeholder::In0<T>>;
  using X       = Bind<Vec::CopyInBrc<T>, Placeholder::In1<T>>;
  using Zero    = MAKE_CONST(T, 0);
  using Blocked = Bind<Vec::Compare<uint8_t, T, Cmp::LE>, X, Placeholder::Var<T, 0>>;
  using Dx      = Bind<Vec::Select<uint8_t, T, SelectMode::TENSOR_TENSOR>, Blocked, Zero, Grad>;
  using OpDag   = DAGSch<Elems<Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Dx>>>;
  // clang-format on
};

}  // namespace tiledag::ops
