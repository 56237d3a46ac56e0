#pragma once

#include <tiledag/dag/ir/builder.h>

namespace tiledag::detail {

/// `integer RELATION number`, exactly, for a number of any dtype. The work on `integer` is one
/// comparison in its own dtype; the rest depends on the number alone.
NodeId compare_integer_with_number(Builder& builder, Cmp::Mode relation, NodeId integer,
                                   NodeId number);

/// The relation that holds with the operands swapped.
Cmp::Mode mirrored(Cmp::Mode relation);

}  // namespace tiledag::detail
