#pragma once

#include <tiledag/ops/framework/operator.h>

namespace tiledag::detail {

/// Checks each argument against its parameter, and gives it the one form that the parameter's kind
/// is held in. Where the call is traced, Values stand for tensors, and a Seed of None is left so.
void complete_arguments(const Operator& op, Arguments given, bool is_traced,
                        CompleteArguments& complete);

}  // namespace tiledag::detail
