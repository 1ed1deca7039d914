// The library's Python objects, as `bind` reads and makes them.
#pragma once

#include <nanobind/nanobind.h>
#include <structmember.h>

#include <array>
#include <span>
#include <vector>

#include "runtime/array.h"

namespace sg {

namespace nb = nanobind;

inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

inline nb::tuple to_tuple(const nb::object& items) {
  return nb::borrow<nb::tuple>(checked(PySequence_Tuple(items.ptr())));
}

inline PyTypeObject* as_type(nb::handle cls) { return reinterpret_cast<PyTypeObject*>(cls.ptr()); }

// One of the `__slots__` of a Python class, which is read and written directly.
class Slot {
 public:
  Slot(nb::handle cls, const char* name) {
    const nb::object member = cls.attr(name);
    require(Py_IS_TYPE(member.ptr(), &PyMemberDescr_Type), "bind: an attribute is not a slot");
    offset_ = reinterpret_cast<PyMemberDescrObject*>(member.ptr())->d_member->offset;
  }
  PyObject* get(PyObject* owner) const {
    if (!at(owner)) throw nb::type_error("Tensor: it was never initialised: use sg.tensor(data)");
    return at(owner);
  }
  PyObject* get_if_set(PyObject* owner) const { return at(owner); }
  void set(PyObject* owner, nb::handle value) const {
    Py_XSETREF(at(owner), Py_NewRef(value.ptr()));
  }

 private:
  PyObject*& at(PyObject* owner) const {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(owner) + offset_);
  }
  Py_ssize_t offset_;
};

// Makes instances of a class from all of its slots, with no call of `__init__`.
template <std::size_t Count>
class Fields {
 public:
  Fields(nb::handle cls, const std::array<const char*, Count>& names) : cls_(as_type(cls)) {
    for (const char* name : names) slots_.emplace_back(cls, name);
  }
  nb::object make(const std::array<nb::handle, Count>& values) const {
    nb::object made = checked(cls_->tp_alloc(cls_, 0));
    for (std::size_t i = 0; i < Count; ++i) slots_[i].set(made.ptr(), values[i]);
    return made;
  }

 private:
  PyTypeObject* cls_;
  std::vector<Slot> slots_;
};

// What `configure_bind` was given.
struct Library {
  nb::dict given;
  nb::object tensor_class = given["tensor_class"], value_class = given["value_class"],
             static_class = given["static_class"], call_class = given["call_class"],
             batched_class = given["batched_class"], indirect_class = given["indirect_class"],
             context = given["context"], eager = given["eager"], tick = given["tick"],
             data_status = given["data"], record = given["record"],
             add_gradients = given["add_gradients"],
             partial = nb::module_::import_("functools").attr("partial"),
             node_class = given["node_class"], variable_class = given["variable_class"],
             needs_grad_status = given["needs_grad"], origin_of = given["origin_of"],
             evaluate = given["evaluation"].attr("evaluate"),
             decompose = given["evaluation"].attr("decompose"),
             array_of = given["evaluation"].attr("array_of"),
             mark_view = given["evaluation"].attr("mark_view"),
             explain_failure = given["evaluation"].attr("explain_failure");
  std::size_t max_calls = nb::cast<std::size_t>(given["max_calls"]);
  nb::object interpreter_name = checked(PyUnicode_InternFromString("interpreter")),
             args_name = checked(PyUnicode_InternFromString("args")),
             mode_name = checked(PyUnicode_InternFromString("grad_mode")),
             bf16_name = checked(PyUnicode_InternFromString("products_in_bf16")),
             status_class = nb::borrow(data_status.type()),
             mode_class = nb::borrow(nb::object(context.attr("grad_mode")).type());
  Slot data{value_class, "_array"}, spec{value_class, "_spec"}, status{value_class, "_status"},
      id{value_class, "_id"}, node{value_class, "_node"}, variable{value_class, "_variable"},
      version{value_class, "_version"}, is_view{value_class, "_is_view"},
      origin{value_class, "_origin"}, has_origin{status_class, "has_origin"},
      bits{status_class, "bits"}, is_taped{status_class, "is_taped"},
      needs_grad{status_class, "needs_grad"}, is_enabled{mode_class, "is_enabled"},
      outcomes{mode_class, "outcomes"}, is_parameter{status_class, "is_parameter"},
      is_transient{status_class, "is_transient"};
  Fields<4> variable_fields{variable_class, {"id", "spec", "is_parameter", "is_traced"}};
  Fields<13> node_fields{
      node_class,
      {"parents", "name", "backward", "inputs", "outputs", "versions", "is_reusable", "operands",
       "results", "recompute", "is_custom", "hidden", "sequence"}};
  nb::object nothing_hidden = checked(PyFrozenSet_New(nullptr));

  bool is_tensor(PyObject* x) const {
    return Py_IS_TYPE(x, as_type(tensor_class)) || PyObject_TypeCheck(x, as_type(value_class));
  }
};

inline const Library* library = nullptr;  // never destroyed, since it holds Python objects

using Objects = std::span<PyObject* const>;

inline nb::object as_tuple(Objects items) {
  nb::object tuple = checked(PyTuple_New(items.size()));
  for (std::size_t i = 0; i < items.size(); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, Py_NewRef(items[i]));
  return tuple;
}

template <class... Arguments>
nb::object invoke(nb::handle function, const Arguments&... arguments) {
  PyObject* const all[] = {nb::handle(arguments).ptr()...};
  return checked(PyObject_Vectorcall(function.ptr(), all, sizeof...(arguments), nullptr));
}

inline nb::object tick() { return checked(PyObject_CallNoArgs(library->tick.ptr())); }

inline nb::object new_tensor(PyObject* data, PyObject* spec, PyObject* status,
                             bool is_view = false) {
  const nb::object id = tick();
  PyTypeObject* const cls = as_type(library->tensor_class);
  nb::object tensor = checked(cls->tp_alloc(cls, 0));
  PyObject* const x = tensor.ptr();
  library->data.set(x, data);
  library->spec.set(x, spec);
  library->status.set(x, status);
  library->id.set(x, id.ptr());
  library->is_view.set(x, is_view ? Py_True : Py_False);
  for (const Slot* slot : {&library->node, &library->variable, &library->version})
    slot->set(x, Py_None);
  return tensor;
}

}  // namespace sg
