#pragma once

#include "atvoss/util/dag.h"
#include "atvoss/util/placeholder.h"
#include "atvoss/util/vec.h"

using namespace Ops::Base;

struct Halve {
  using X = Bind<Vec::CopyIn<half>, Placeholder::In0<half>>;
  using Half = MAKE_CONST(half, 0.5);
  using Y = Bind<Vec::Muls<half>, X, Half>;
  using OpDag = DAGSch<Elems<Bind<Vec::CopyOut<half>, Placeholder::Out0<half>, Y>>>;
};
