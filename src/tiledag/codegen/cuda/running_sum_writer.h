#pragma once

// The device code of running_sums.h: what a thread keeps of the elements that it has seen.

#include <string>

#include <tiledag/codegen/cuda/kernel_writer.h>

namespace tiledag::detail::gpu {

/// The struct for the sums that follow this maximum. It has
///   add<N>(peak, terms), which takes N terms into the thread's peak and its sum;
///   suits(group_peak), which is false where the sums must be taken as they are written;
///   finish(group_peak), after which `rest` and `ties` are the thread's share of the group's.
std::string running_sum_type(const Node& peak);
/// The combiners of the maximum and of a sum must be defined before it.
void define_running_sum(const Node& peak, KernelWriter& kernel);

}  // namespace tiledag::detail::gpu
