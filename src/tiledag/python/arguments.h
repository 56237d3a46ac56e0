#pragma once

// A call's arguments as they were written. No signature is applied here, so a warm call does not
// depend on names, defaults or synonyms.

#include <optional>
#include <vector>

#include <tiledag/python/guards.h>
#include <tiledag/python/operands.h>

namespace tiledag::python {

/// What a trace may know of an array or a number, beside its type.
inline uint16_t traits_of(const Tensor& array) {
  return array.device().is_cuda() << 13 | static_cast<int>(array.dtype()) << 8 |
         array.shape().size();
}
inline uint16_t traits_of(Scalar number) { return static_cast<uint16_t>(number.dtype()); }

/// Stricter than ==, for which 1, 1.0 and True are one, and so are 0.0 and -0.0.
bool is_same_constant(PyObject* a, PyObject* b);

/// Borrows the arguments.
class Arguments {
 public:
  /// Says whether a program can take all of them as they are. With `owns_out`, a keyword `out` is
  /// like any other. Arrays that the package has converted count as of their originals' types.
  bool read(PyObject* const* arguments, size_t positional, PyObject* keywords, bool owns_out,
            PyObject* const* originals = nullptr);

  static constexpr size_t kMost = 2 * detail::kMaxVars;

  Operands arrays;
  StackVector<Scalar, detail::kMaxVars> numbers;
  StackVector<PyObject*, detail::kMaxVars> number_objects;
  StackVector<PyObject*, kMost> constants;
  /// For each argument, the address of its type and then its traits.
  StackVector<uint64_t, kMost> codes;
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
  /// It keeps no constant alive that the guards have let go of.
  CallPattern(const Arguments& call, const std::vector<size_t>& pinned, const Guards& guards);

  bool matches(const Arguments& call) const { return hash_ == call.hash && matches_in_full(call); }
  int traverse(visitproc visit, void* arg) const;

 private:
  /// A tuple or a list is matched by its items, and an array among those by its type alone.
  struct Constant {
    enum class Match : uint8_t { value, address, items, type };

    bool matches(PyObject* given) const;

    Match match;
    PyTypeObject* type;
    PyObject* object;
    std::vector<Constant> items = {};
  };

  Constant constant_for(PyObject* object, const Guards& guards, int depth);
  bool matches_in_full(const Arguments& call) const;

  uint64_t hash_;
  std::vector<uint64_t> codes_;
  nb::object keywords_;
  std::vector<Constant> constants_;
  /// So that no other object takes the address of a type or a value.
  std::vector<nb::object> kept_;
  std::vector<std::pair<size_t, uint64_t>> pinned_;
};

}  // namespace tiledag::python
