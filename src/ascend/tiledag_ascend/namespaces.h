#pragma once

// The two namespaces that an Ascend file may reopen.

#include <type_traits>

#include <tiledag/dag/types/bind.h>
#include <tiledag/nodes/dag_nodes.h>

namespace Ops::Base::Placeholder {

using namespace ::tiledag::detail::placeholder;

/// A file that derives an input of its own from Holder specialises this. tiledag has no need of it.
template <class T>
struct IsInHolder {
  static constexpr bool Value =
      ::tiledag::detail::DefinitionOf<T>::kBinding.node.form == ::tiledag::detail::Form::input;
};

}  // namespace Ops::Base::Placeholder

namespace Ops::Base::Vec {

using namespace ::tiledag::detail::vec;

// The bases of nodes that are written in device code. Such a node runs once it has an `apply`.
#define TILEDAG_BASE(Name, ...)                                                               \
  template <class R, __VA_ARGS__, int kTemporaries = 0, int kBuffers = 0, bool kFlag = false> \
  struct Name : ::tiledag::detail::DeviceCode {                                               \
    using Result = R;                                                                         \
  }
TILEDAG_BASE(ElemwiseUnaryOP, class);
TILEDAG_BASE(ElemwiseBinaryOP, class, class);
TILEDAG_BASE(ElemwiseTernaryOP, class, class, class);
TILEDAG_BASE(ElemwiseQuaternaryOP, class, class, class, class);
TILEDAG_BASE(ElemwiseQuinaryOP, class, class, class, class, class);
TILEDAG_BASE(Elemwise6OP, class, class, class, class, class, class);
TILEDAG_BASE(Elemwise7OP, class, class, class, class, class, class, class);
TILEDAG_BASE(Elemwise8OP, class, class, class, class, class, class, class, class);
TILEDAG_BASE(Elemwise9OP, class, class, class, class, class, class, class, class, class);
TILEDAG_BASE(Elemwise10OP, class, class, class, class, class, class, class, class, class, class);
TILEDAG_BASE(Elemwise11OP, class, class, class, class, class, class, class, class, class, class,
             class);
#undef TILEDAG_BASE

}  // namespace Ops::Base::Vec
