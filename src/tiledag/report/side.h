#pragma once

// All that a report shows of one target.

#include <string>
#include <vector>

#include <tiledag/report/listing.h>
#include <tiledag/runtime/pipeline.h>

namespace tiledag::detail::report {

struct StepReport {
  Plan::Step plan;
  std::vector<FlatGraph> graphs;  ///< simplified: a region's, or those of a node's slots
  std::string tiles;              ///< a figure, or nothing
  std::string roofline;
  std::vector<Listing> listings;  ///< one for each of the side's stages
};

struct Side {
  bool is_gpu = false;
  std::string name;
  std::vector<Stage> stages;  ///< the generated source first
  std::vector<StepReport> steps = {};
  std::string note = {};  ///< why there are no steps
};

/// `target` is "cpu", "cpu:NAME" or "sm_NN". What it cannot plan or compile becomes a note.
Side side_of(const KernelState& kernel, const CallSpec& call, const std::string& target);

}  // namespace tiledag::detail::report
