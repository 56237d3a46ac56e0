#pragma once

// A node's slots as the structs that slots.cuh describes.

#include <string_view>
#include <vector>

#include <tiledag/codegen/cuda/code_writer.h>
#include <tiledag/codegen/cuda/source_names.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail::gpu {

void define_slot(std::string_view name, const Slot& slot, int architecture, CodeWriter& code);

/// The variable, in a kernel whose parameters have these names.
void declare_slot(std::string_view name, const Slot& slot, const SourceNames& parameters,
                  CodeWriter& code);

/// The strides that a slot reads from the Params: those that are neither 0 nor 1.
std::vector<int64_t> open_strides(const Slot& slot);

/// A device function of the graph's name, which takes all its inputs, then its outputs.
void define_function(const FlatGraph& graph, int architecture, CodeWriter& code);

}  // namespace tiledag::detail::gpu
