#pragma once

#include <cstdint>
#include <span>

#include <tiledag/dag/ir/primitive.h>

namespace tiledag::accuracy {

/// Fills a batch of operands, drawn from all bit patterns and from where the function is hardest.
/// The same seed gives the same operands.
void draw_pairs(detail::Op op, uint32_t seed, std::span<float> x, std::span<float> y);

}  // namespace tiledag::accuracy
