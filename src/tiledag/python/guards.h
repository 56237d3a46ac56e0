#pragma once

// A snapshot of the Python state that a trace may have read. tiledag._reach._guards decides what is
// in it.

#include <vector>

#include <tiledag/python/interop.h>

namespace tiledag::python {

class Guards {
 public:
  enum class Watch : uint8_t {
    item,       ///< of a dict, or of a class's own dict; it may be absent
    attribute,  ///< it may be absent
    cell,
    contents,  ///< of a list, a dict or a set, in order
    size,      ///< of a dict, or of a class's own dict
    function,  ///< its code, defaults, globals, attributes and cells
  };

  /// Records how things are now. Only an item and an attribute have a key.
  void add(Watch watch, nb::handle owner, nb::handle key);
  /// From now on these objects may die. Each must be watched in all that a trace can have read of
  /// it, so that another of its type which takes its address, and passes, is as good. Its guards
  /// must follow that of the place where it was found, or else it is an argument of the call.
  void let_go_of(const nb::iterable& objects);
  bool has_let_go_of(PyObject* object) const;
  /// Whether each watched place has the very object that it had. Any array may take the place of
  /// one of its type, since the prelude fetches it anew.
  bool hold() const;
  int traverse(visitproc visit, void* arg) const;

 private:
  struct Seen {
    PyObject* object;    ///< null for an array
    PyTypeObject* type;  ///< null if it was absent
  };
  struct Guard {
    Watch watch;
    PyObject* owner;
    PyObject* key;
    std::vector<Seen> seen;
    Py_ssize_t size = 0;
  };

  std::vector<Guard> guards_;
  std::vector<nb::object> kept_;
  std::vector<PyObject*> let_go_;  ///< sorted
};

}  // namespace tiledag::python
