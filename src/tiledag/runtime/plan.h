#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag {

/// What to plan or generate code for: "cpu", "cpu:NAME" with one of LLVM's names for a processor
/// (such as "cpu:x86-64-v4"), or "sm_NN". The default is the operands' device.
struct Target {
  Target() = default;
  Target(const char* name) : name(name) {}
  Target(std::string name) : name(std::move(name)) {}

  std::string name;
};

/// The forms of a kernel that can be read. None needs a GPU.
enum class Stage : uint8_t { graph, plan, llvm, assembly, cuda, ptx, sass };

/// How a call would run, for people to read.
struct Plan {
  /// One generated kernel.
  struct Step {
    std::string schedule;
    std::string reason;
    /// Named facts: the loop nest, each operand's access, tiles, threads. They may change.
    std::vector<std::pair<std::string, std::string>> details;
  };

  std::string target;
  std::string schedule;  ///< the first step's; "none" where there are no elements
  std::string reason;
  std::vector<Step> steps;
  std::vector<TensorSpec> outputs;
};

std::string to_string(const Plan& plan);

}  // namespace tiledag
