#pragma once

// What a fused function does before its kernel: it fetches the arrays that it reaches through
// `self`, closures and globals, and computes with them and with its numbers.
// tiledag._tracing._prelude records that as calls of the interpreter's and the libraries' own
// functions, and each warm call makes those again. For `x * 2**-n` they are v = neg(n) and pow(2,
// v), which is a Var.

#include <vector>

#include <tiledag/python/arguments.h>

namespace tiledag::python {

class Prelude {
 public:
  /// One for each entry. The call's operands borrow from them.
  using Values = std::vector<nb::object>;

  enum class Source : uint8_t {
    number,         ///< among the call's arguments
    constant,       ///< likewise
    shape,          ///< of an array among the call's arguments
    is_contiguous,  ///< likewise
    watched,        ///< an object that is alive while the guards hold
    kept,
    call,
  };

  // Each adds an entry, and gives the place of its value.
  size_t add_argument(Source source, size_t index);
  size_t add_object(Source source, nb::handle object);
  /// The last operands are those that `keywords` names. A result must have the example's type.
  size_t add_call(nb::handle function, std::vector<size_t> operands, const nb::tuple& keywords,
                  nb::handle example);

  /// For calls that have so many more arrays before the function's own, as its vjp's have.
  void skip_arrays(size_t count) { skipped_arrays_ += count; }

  /// The trace depended on this value itself.
  void pin(size_t place, nb::handle value);
  /// The kernel's next input or Var. Says whether the example can be one.
  bool add_operand(size_t place, nb::handle example);

  bool is_empty() const { return entries_.empty(); }
  /// Adds the operands to the call. Says whether all went as it did in the trace.
  bool run(Arguments& call, Values& values) const;
  int traverse(visitproc visit, void* arg) const;

 private:
  struct Entry {
    Source source;
    size_t index = 0;
    PyObject* object = nullptr;  ///< or the function
    std::vector<size_t> operands = {};
    PyObject* keywords = nullptr;
    PyObject* type = nullptr;
    PyObject* pinned = nullptr;
  };
  struct Operand {
    size_t place;
    uint16_t traits;
  };

  size_t add(Entry entry);
  PyObject* keep(nb::handle object);
  nb::object given_to(const Entry& entry, const Arguments& call) const;
  static nb::object result_of(const Entry& entry, const Values& values);

  std::vector<Entry> entries_;
  std::vector<Operand> operands_;
  std::vector<nb::object> kept_;
  size_t skipped_arrays_ = 0;
};

/// tiledag._tracing._inputs has the same numbers.
enum class Shared : uint8_t { nothing, some, all };

/// The pairs of arrays that share memory, each with how much, as one number.
using Sharing = std::vector<uint64_t>;

/// Of each input that is written, with each other input and each array among the values.
Sharing sharing_of(const std::vector<int>& writes, const Operands& inputs,
                   const Prelude::Values& values);

}  // namespace tiledag::python
