#pragma once

// Finds faults in operators, on the CPU. docs/verifying.md says what is examined, and how.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tiledag/runtime/kernel.h>

namespace tiledag {

struct VerifyOptions {
  /// By number. A Var that has no value here is searched, as the inputs are.
  std::vector<std::optional<Scalar>> vars = {};
  CallOptions call = {};
  uint64_t seed = 0;
  /// About how many elements a search tries. 0 leaves that to the tool.
  int64_t samples = 0;
};

/// A call that shows something: kernel(inputs, vars, options.call) repeats it.
struct Witness {
  std::vector<Tensor> inputs;
  std::vector<Scalar> vars;
  /// The same for people, and what comes of it.
  std::string text;
};

struct Finding {
  /// One of "cast chain", "double rounding", "constant", "overflow" and "accuracy".
  std::string kind;
  std::string message;
  Witness witness;
};

struct CheckReport {
  struct WorstError {
    double ulps;  ///< in units of the output's last place
    Witness witness;
  };

  std::vector<Finding> findings;
  /// Of the finite float results, against f64. Nothing, if none could be compared.
  std::optional<WorstError> worst_error;
  std::vector<std::string> not_examined;
};

struct DiffReport {
  enum class Verdict : uint8_t {
    different,
    proved_same,
    none_found,  ///< in a sample, which proves nothing
  };

  Verdict verdict = Verdict::none_found;
  /// What differs, or how the search went.
  std::string reason;
  /// The smallest found. There is none where the outputs differ in count, dtype or shape. Its Vars
  /// are those of the operator that has more.
  std::optional<Witness> witness;
  int64_t cases = 0;  ///< that were tried
};

/// Looks for places where an operator loses information, on inputs of these dtypes and shapes.
CheckReport check(const Kernel& kernel, const SpecList& inputs, const VerifyOptions& options = {});

/// Looks for an input on which two operators give different bits. All NaNs count as one value.
DiffReport diff(const Kernel& a, const Kernel& b, const SpecList& inputs,
                const VerifyOptions& options = {});

std::string to_string(const CheckReport& report);
std::string to_string(const DiffReport& report);

}  // namespace tiledag
