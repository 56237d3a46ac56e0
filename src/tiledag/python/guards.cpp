#include <tiledag/python/guards.h>

#include <algorithm>

#include <tiledag/python/kinds.h>

namespace tiledag::python {
namespace {

using Watch = Guards::Watch;

template <class Visit>
void for_each_content(PyObject* container, Visit visit) {
  if (PyList_Check(container) || PyTuple_Check(container)) {
    for (Py_ssize_t i = 0; i < Py_SIZE(container); ++i)
      visit(PySequence_Fast_GET_ITEM(container, i));
  } else if (PyDict_Check(container)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(container, &position, &key, &value) != 0;) {
      visit(key);
      visit(value);
    }
  } else {
    for (const nb::handle item : nb::handle(container)) visit(item.ptr());
  }
}

/// Visits the objects that are in a watched place, with null for one that is absent.
template <class Visit>
void for_each_watched(Watch watch, PyObject* owner, PyObject* key, Visit visit) {
  switch (watch) {
    case Watch::item: return visit(PyDict_GetItemWithError(owner, key));
    case Watch::attribute: {
      const nb::object value = nb::steal(PyObject_GenericGetAttr(owner, key));
      if (!value) PyErr_Clear();
      return visit(value.ptr());
    }
    case Watch::cell: return visit(PyCell_GET(owner));
    case Watch::contents: return for_each_content(owner, visit);
    case Watch::size: return;
    case Watch::function:
      visit(PyFunction_GET_CODE(owner));
      visit(PyFunction_GET_DEFAULTS(owner));
      visit(PyFunction_GET_KW_DEFAULTS(owner));
      visit(PyFunction_GET_GLOBALS(owner));
      visit(reinterpret_cast<PyFunctionObject*>(owner)->func_dict);
      if (PyObject* const cells = PyFunction_GET_CLOSURE(owner)) for_each_content(cells, visit);
  }
}

}  // namespace

void Guards::add(Watch watch, nb::handle owner, nb::handle key) {
  if (watch != Watch::attribute && PyType_Check(owner.ptr())) {
    owner = reinterpret_cast<PyTypeObject*>(owner.ptr())->tp_dict;
  }
  Guard guard = {watch, owner.ptr(), key.ptr(), {}};
  if (watch == Watch::size) guard.size = PyDict_Size(owner.ptr());
  // They are held before kind_of runs any Python code, which could change the owner.
  std::vector<nb::object> objects;
  for_each_watched(watch, owner.ptr(), key.ptr(),
                   [&](PyObject* object) { objects.push_back(nb::borrow(object)); });
  for (const nb::object& object : objects) {
    const bool is_kept = object && !is_array(kind_of(object.ptr()));
    guard.seen.push_back(
        {is_kept ? object.ptr() : nullptr, object ? Py_TYPE(object.ptr()) : nullptr});
    if (is_kept) kept_.push_back(object);
    if (object) kept_.push_back(nb::borrow(object.type()));
  }
  kept_.push_back(nb::borrow(owner));
  kept_.push_back(nb::borrow(key));
  guards_.push_back(std::move(guard));
}

void Guards::let_go_of(const nb::iterable& objects) {
  for (const nb::handle object : objects) let_go_.push_back(object.ptr());
  std::ranges::sort(let_go_);
  std::erase_if(kept_, [&](const nb::object& object) { return has_let_go_of(object.ptr()); });
}

bool Guards::has_let_go_of(PyObject* object) const {
  return std::ranges::binary_search(let_go_, object);
}

bool Guards::hold() const {
  for (const Guard& guard : guards_) {
    bool is_same = guard.watch != Watch::size || PyDict_GET_SIZE(guard.owner) == guard.size;
    size_t count = 0;
    for_each_watched(guard.watch, guard.owner, guard.key, [&](PyObject* object) {
      if (count++ >= guard.seen.size()) return;
      const Seen& seen = guard.seen[count - 1];
      is_same = is_same && (seen.object == object || seen.object == nullptr) &&
                seen.type == (object != nullptr ? Py_TYPE(object) : nullptr);
    });
    if (!is_same || count != guard.seen.size()) return false;
  }
  return true;
}

int Guards::traverse(visitproc visit, void* arg) const {
  for (const nb::object& object : kept_) Py_VISIT(object.ptr());
  return 0;
}

void bind_guards(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<Watch>(module, "Watch")
      .value("ITEM", Watch::item)
      .value("ATTRIBUTE", Watch::attribute)
      .value("CELL", Watch::cell)
      .value("CONTENTS", Watch::contents)
      .value("SIZE", Watch::size)
      .value("FUNCTION", Watch::function);
  nb::class_<Guards>(module, "Guards")
      .def(nb::init<>())
      .def("add", &Guards::add, "watch"_a, "owner"_a, "key"_a = nb::none())
      .def("let_go_of", &Guards::let_go_of)
      .def("hold", &Guards::hold);
}

}  // namespace tiledag::python
