#pragma once

// The types and small device functions that generated kernels are written with.

#include <string>
#include <string_view>

namespace tiledag::detail::gpu {

/// The definitions that `code` names outside its comments, and those that they need in turn.
std::string helpers_used_by(std::string_view code, int index_bits);

bool is_helper_name(std::string_view name);

}  // namespace tiledag::detail::gpu
