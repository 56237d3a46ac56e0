#pragma once

// A call's arguments as they were written. No signature is applied here, so a warm call does not
// depend on names, defaults or synonyms.

#include <optional>
#include <vector>

#include <tiledag/python/operands.h>

namespace tiledag::python {

/// Borrows the arguments.
class Arguments {
 public:
  /// Says whether a program can take all of them as they are.
  bool read(PyObject* const* arguments, size_t positional, PyObject* keywords);

  static constexpr size_t kMost = 2 * detail::kMaxVars;

  Operands arrays;
  StackVector<Scalar, detail::kMaxVars> numbers;
  StackVector<PyObject*, kMost> constants;
  /// For each argument, what it is and what a trace may know of it.
  StackVector<uint16_t, kMost> codes;
  uint64_t hash = 0;  ///< of the codes
  PyObject* keywords = nullptr;
  PyObject* out = nullptr;
};

/// How calls of one pattern run. Their arrays are the program's inputs, in the same order.
struct Shortcut {
  /// One of the call's numbers, or else a fixed value.
  struct Var {
    int number = -1;
    Scalar value = {};
  };

  nb::object program;
  /// The numbers whose very values the program was made for.
  std::vector<size_t> pinned;
  /// With none, the Vars are the call's numbers.
  std::optional<std::vector<Var>> vars = {};
};

/// The calls that one program serves.
class CallPattern {
 public:
  CallPattern(const Arguments& call, const std::vector<size_t>& pinned);

  bool matches(const Arguments& call) const { return hash_ == call.hash && matches_in_full(call); }
  int traverse(visitproc visit, void* arg) const;

 private:
  bool matches_in_full(const Arguments& call) const;

  uint64_t hash_;
  std::vector<uint16_t> codes_;
  nb::object keywords_;
  std::vector<nb::object> constants_;
  std::vector<std::pair<size_t, uint64_t>> pinned_;
};

}  // namespace tiledag::python
