// The quick part of a compiled function's guard: whether places still hold the very same objects.
#pragma once

#include "python/objects.h"

namespace sg {

// Whether iterating `now` gives exactly the objects of the tuple `then`.
inline bool has_same_items(nb::handle now, nb::handle then) {
  const nb::tuple expected = nb::cast<nb::tuple>(then);
  std::size_t count = 0;
  for (nb::handle item : now)
    if (count == expected.size() || !item.is(PyTuple_GET_ITEM(then.ptr(), count++))) return false;
  return count == expected.size();
}

inline bool has_same_keys(PyObject* dict, nb::handle then) {
  const nb::tuple expected = nb::cast<nb::tuple>(then);
  if (std::size_t(PyDict_GET_SIZE(dict)) != expected.size()) return false;
  PyObject* key = nullptr;
  for (Py_ssize_t position = 0, count = 0; PyDict_Next(dict, &position, &key, nullptr);)
    if (key != PyTuple_GET_ITEM(then.ptr(), count++)) return false;
  return true;
}

// A row is `(read, arguments, value, is_iterated)`, and holds if `read(*arguments)` gives that
// value. Most rows read a dict, and have no `read`: it is then `dict.get`, or the keys if iterated.
inline bool row_holds(PyObject* row) {
  require(PyTuple_CheckExact(row) && PyTuple_GET_SIZE(row) == 4, "guard: bad row");
  PyObject *const read = PyTuple_GET_ITEM(row, 0), *const arguments = PyTuple_GET_ITEM(row, 1),
                  *const value = PyTuple_GET_ITEM(row, 2);
  const bool is_iterated = PyTuple_GET_ITEM(row, 3) == Py_True;
  require(PyTuple_CheckExact(arguments) && PyTuple_GET_SIZE(arguments) == (is_iterated ? 1 : 3),
          "guard: bad arguments");
  if (read != Py_None) {
    const nb::object now = checked(PyObject_Call(read, arguments, nullptr));
    return is_iterated ? has_same_items(now, value) : now.is(value);
  }
  PyObject* const dict = PyTuple_GET_ITEM(arguments, 0);
  require(PyDict_Check(dict), "guard: not a dict");
  if (is_iterated) return has_same_keys(dict, value);
  PyObject* const now = PyDict_GetItemWithError(dict, PyTuple_GET_ITEM(arguments, 1));
  if (!now && PyErr_Occurred()) throw nb::python_error();
  return (now ? now : PyTuple_GET_ITEM(arguments, 2)) == value;
}

// The positions of the rows that do not hold. Python then looks at those more closely.
inline nb::list changed_rows(const nb::tuple& rows) {
  nb::list changed;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    try {
      if (row_holds(PyTuple_GET_ITEM(rows.ptr(), i))) continue;
    } catch (const nb::python_error& error) {
      // These mean an empty cell, or a container that another thread is changing.
      if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_RuntimeError)) throw;
    }
    changed.append(i);
  }
  return changed;
}

}  // namespace sg
