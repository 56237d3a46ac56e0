#pragma once

// Random calls, and their comparison with the interpreter. None of this needs GoogleTest.

#include <string>
#include <vector>

#include <tiledag/runtime/kernel.h>
#include <tiledag/tiling/target.h>

#include "support/cases/choices.h"
#include "support/cases/guarded_tensor.h"
#include "support/cases/machines.h"
#include "support/cases/random_graph.h"

namespace tiledag::detail {
struct CallSpec;
}

namespace tiledag::test {

struct Case {
  Graph graph;
  std::vector<Dims> shapes = {};  ///< of the inputs
  std::vector<Arrangement> inputs = {};
  std::vector<Arrangement> outputs = {};  ///< those left out are row-major
  int in_place = -1;                      ///< the input that the first output overwrites
  CallOptions options = {};
  MachineSize machine = MachineSize::real;
  uint64_t data_seed = 0;
  std::vector<Scalar> vars = {};  ///< none means random ones
  bool forces_schedules = true;
  bool has_small_integers = false;   ///< as its elements, whose sums and products are exact
  bool ends_in_rounded_sum = false;  ///< the last output, which is held to a bound
};

/// About a quarter of the random cases have a tensor of at least this many elements.
inline constexpr int64_t kLargeCase = 16384;

/// A plain one is row-major and dense.
Arrangement random_arrangement(Choices& choices, const Dims& shape, bool is_written, bool is_plain);

Case random_case(Choices& choices, Reductions reductions);

/// A max pooling, or one of its gradients, with formulas before and after it.
Case random_pooling(Choices& choices);

/// A matrix product, accuracy or a hard gumbel_softmax, with formulas before and after it.
Case random_node_case(Choices& choices);

/// Lengthens the outermost stride of some operands, until each spans `bytes` or more.
void spread_apart(Case& call, Choices& choices, int64_t bytes);

std::string describe_case(const Case& call);

/// Nothing, if they have the same bits, or NaN in the same places. Floats of one sign may be
/// `ulps` apart.
std::string first_difference(const detail::Elements& actual, const detail::Elements& expected,
                             uint64_t ulps = 0);

/// Runs a kernel of a case's graph, and compares the bits with the interpreter's. Gives the first
/// difference, or nothing. `see_call` is shown the operands first.
std::string check_kernel(const Case& call, const Kernel& kernel, Device device,
                         const std::function<void(const detail::CallSpec&)>& see_call);

/// Runs a case under the planner's own schedule, then under each other legal one, and compares the
/// bits with the interpreter's. Gives the first difference, or nothing. `ran` is told of each run.
/// On a CPU, it also verifies the code that each other kind of host would get.
std::string check_case(
    const Case& call, Device device,
    const std::function<void(std::string_view schedule)>& ran = [](std::string_view) {});

}  // namespace tiledag::test
