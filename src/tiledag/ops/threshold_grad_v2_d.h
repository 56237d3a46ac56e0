#pragma once

// dx = x <= threshold ? 0 : grad. The test is written this way round so that a NaN in x lets the
// gradient through.

#include <type_traits>

#include <tiledag/dag/types/dag.h>
#include <tiledag/ops/function.h>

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

namespace tiledag::detail {

struct ThresholdGradV2D {
  static constexpr std::string_view kName = "threshold_grad_v2_d";
  static constexpr std::string_view kSummary = "x <= threshold ? 0 : grad";
  static constexpr Names<2> kInputs = {"grad", "x"};
  static constexpr Names<1> kOutputs = {"dx"};
  static constexpr std::array kAttributes = {Attribute{"threshold", 1.0}};
  static constexpr std::array kDTypes = {DType::f16, DType::bf16, DType::f32, DType::f64, DType::i8,
                                         DType::u8,  DType::i16,  DType::i32, DType::i64};

  template <class T>
  using Dag = std::conditional_t<
      sizeof(T) == 1, ops::ThresholdGradV2D8BDag<T>,
      std::conditional_t<is_float(dtype_of<T>) && sizeof(T) <= 4, ops::ThresholdGradV2DDag<T>,
                         ops::ThresholdGradV2DInt32Dag<T>>>;
};

}  // namespace tiledag::detail

namespace tiledag::ops {

/// threshold_grad_v2_d(grad, x, threshold = 1.0): the gradient of a threshold. grad and x have one
/// dtype, and are broadcast. For i16, i32 and i64 the threshold must be finite and within the
/// dtype's range, and is truncated toward zero.
inline constexpr detail::Function<detail::ThresholdGradV2D> threshold_grad_v2_d;

}  // namespace tiledag::ops
