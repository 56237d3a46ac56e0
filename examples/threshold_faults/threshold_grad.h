#pragma once

// Two versions of dx = x <= threshold ? 0 : grad. docs/verifying.md finds what is wrong with the
// first.

#include <tiledag/tiledag.h>

#include <type_traits>

using namespace tiledag;

/// It passes any test on ordinary numbers.
template <class T>
struct Faulty {
  // clang-format off
  using Grad   = Bind<Vec::Cast<float, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Placeholder::In0<T>>>;
  using X      = Bind<Vec::Cast<float, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Placeholder::In1<T>>>;
  using Zero   = MAKE_CONST(float, 0);
  using Passes = Bind<Vec::Compare<uint8_t, float, Cmp::GT>, X, Placeholder::Var<float, 0>>;
  using Dx     = Bind<Vec::Select<uint8_t, float, SelectMode::TENSOR_TENSOR>, Passes, Grad, Zero>;
  using Out    = Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Bind<Vec::Cast<T, float, Round::RINT>, Dx>>;
  using OpDag  = DAGSch<Elems<Out>>;
  // clang-format on
};

/// It asks whether the gradient is blocked, which is false for NaN, and i32 stays i32.
template <class T>
struct Right {
  // clang-format off
  using U       = std::conditional_t<sizeof(T) <= 2, float, T>;
  using Grad    = Bind<Vec::Cast<U, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Placeholder::In0<T>>>;
  using X       = Bind<Vec::Cast<U, T, Round::NONE>, Bind<Vec::CopyInBrc<T>, Placeholder::In1<T>>>;
  using Zero    = MAKE_CONST(U, 0);
  using Blocked = Bind<Vec::Compare<uint8_t, U, Cmp::LE>, X, Placeholder::Var<U, 0>>;
  using Dx      = Bind<Vec::Select<uint8_t, U, SelectMode::TENSOR_TENSOR>, Blocked, Zero, Grad>;
  using Out     = Bind<Vec::CopyOut<T>, Placeholder::Out0<T>, Bind<Vec::Cast<T, U, Round::RINT>, Dx>>;
  using OpDag   = DAGSch<Elems<Out>>;
  // clang-format on
};
