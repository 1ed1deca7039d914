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

// Each row is `(read, arguments, value, is_iterated)`. Gives the positions of the rows where
// `read(*arguments)` is not that value, or raises. Python then looks at those more closely.
inline nb::list changed_rows(const nb::tuple& rows) {
  nb::list changed;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    PyObject* const row = PyTuple_GET_ITEM(rows.ptr(), i);
    require(PyTuple_CheckExact(row) && PyTuple_GET_SIZE(row) == 4 &&
                PyTuple_CheckExact(PyTuple_GET_ITEM(row, 1)),
            "guard: bad row");
    const auto part = [&](int at) { return PyTuple_GET_ITEM(row, at); };
    try {
      const nb::object now = checked(PyObject_Call(part(0), part(1), nullptr));
      if (part(3) == Py_True ? has_same_items(now, part(2)) : now.is(part(2))) continue;
    } catch (const nb::python_error& error) {
      // These mean an empty cell, or a container that another thread is changing.
      if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_RuntimeError)) throw;
    }
    changed.append(i);
  }
  return changed;
}

}  // namespace sg
