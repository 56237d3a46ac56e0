#pragma once

// The loops of each ProductPath, over all the units of a call.

#include <tiledag/nodes/matmul/cpu/cpu_frame.h>

namespace tiledag::detail::gemm {

void emit_blocked(const ProductFrame& frame);
void emit_streamed(const ProductFrame& frame);
void emit_dots(const ProductFrame& frame);

}  // namespace tiledag::detail::gemm
