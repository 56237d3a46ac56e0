#pragma once

// A test body that runs wherever a lowered graph can.

#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <tiledag/dag/ir/builder.h>
#include <tiledag/dag/lowering/lower.h>

#include "reference.h"

namespace tiledag::test {

/// The first two are the interpreter, on a graph lowered with no NativeOps and with all of them.
enum class Machine : uint8_t { portable, native, cpu, cuda };

inline constexpr detail::NativeOps kAllNative = {true, true, true, true, true};

/// Operands, or results, of one length.
using Columns = std::vector<Bits>;

/// What the interpreter gives for the graph as it is written.
Columns interpreted(const detail::FlatGraph& graph, const Columns& inputs);

class OnEachMachine : public testing::TestWithParam<Machine> {
 protected:
  void SetUp() override;

  static Columns run(const detail::FlatGraph& graph, const Columns& inputs);
  /// One primitive, on operands of one dtype.
  static Bits run(detail::Op op, DType dtype, const Columns& inputs);

  /// Interpreters and simulators are too slow for the large sets of inputs, so they take a sample.
  static bool is_quick();
};

/// The same number of each: every pair of edge elements, then random ones.
Columns edge_pairs_then_random(DType dtype, size_t random_count);

/// Expects `actual` to hold the graph's outputs `expected`, and names the first wrong one of each.
void expect_same_outputs(const detail::FlatGraph& graph, const Columns& inputs,
                         const Columns& actual, const Columns& expected);

std::string machine_name(const testing::TestParamInfo<Machine>& info);

}  // namespace tiledag::test

#define TILEDAG_ON_EACH_MACHINE(Suite)                                                           \
  INSTANTIATE_TEST_SUITE_P(                                                                      \
      , Suite, testing::Values(Machine::portable, Machine::native, Machine::cpu, Machine::cuda), \
      machine_name)
