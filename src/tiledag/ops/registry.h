#pragma once

#include <span>
#include <string>
#include <vector>

#include <tiledag/ops/operator.h>

namespace tiledag::detail {

/// The library, in the order of its names.
std::span<const Operator> library_operators();

/// The build generates this from the headers of ops/.
std::vector<Operator> define_operators();

/// Such as "threshold_grad_v2_d(grad, x, threshold=1)".
std::string prototype(const Signature& signature);

/// Such as "grad, x".
std::string comma_list(std::span<const std::string_view> names);
std::string comma_list(std::span<const DType> dtypes);

}  // namespace tiledag::detail
