// The usual case of `record` in `shapegrad/_core/record.py`, which is its definition: one output,
// on a tape or under `enable_grad`, with a rule for each input.
#pragma once

#include "python/objects.h"

namespace sg {

class Recorder {
 public:
  explicit Recorder(const nb::object& call)
      : name_(call.attr("name")),
        results_(call.attr("outputs")),
        save_(call.attr("primitive").attr("save")) {
    is_usual_ = nb::cast<bool>(call.attr("is_single")) && call.attr("joint_vjp").is_none() &&
                !nb::cast<bool>(call.attr("is_worth_recomputing"));
    for (nb::handle vjp : to_tuple(call.attr("vjps"))) {
      if (vjp.is_none()) vjps_.emplace_back();
      else
        vjps_.push_back({vjp.attr("rule"), vjp.attr("pick"), to_tuple(vjp.attr("constants")),
                         nb::cast<bool>(vjp.attr("reads_output"))});
    }
  }

  // Returns false, having changed nothing, for a case that it leaves to Python.
  bool record(Objects inputs, PyObject* out) const {
    const Library& lib = *library;
    const auto has_edge = [&](std::size_t i) {
      return vjps_[i].rule.is_valid() && lib.is_tensor(inputs[i]) &&
             lib.needs_grad.get(lib.status.get(inputs[i])) == Py_True;
    };
    if (!is_usual_ || inputs.size() > kMaxInputs || inputs.size() != vjps_.size() ||
        lib.is_transient.get(lib.status.get(out)) != Py_True) {
      return false;
    }
    bool has_edges = false;
    for (std::size_t i = 0; i < inputs.size(); ++i) has_edges |= has_edge(i);
    if (!has_edges) return false;

    const nb::tuple saved = to_tuple(
        save_.is_none()
            ? as_tuple(inputs)
            : checked(PyObject_Vectorcall(save_.ptr(), inputs.data(), inputs.size(), nullptr)));
    const bool is_acyclic = std::ranges::all_of(inputs, leads_only_to_the_tape);
    const auto tracked_if_needed = [=](nb::object x) { return is_acyclic ? untracked(x) : x; };

    Items parents, operands, versions, sources, edges;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      PyObject* const x = inputs[i];
      if (!lib.is_tensor(x)) continue;
      PyObject *const node = lib.node.get(x), *const version = lib.version.get(x);
      PyObject* const operand[] = {lib.id.get(x), lib.spec.get(x), lib.status.get(x)};
      operands.add(untracked(as_tuple(operand)));
      if (node != Py_None) parents.add(node);
      if (version != Py_None && version != lib.version.get(out)) versions.add(version);
      if (!has_edge(i)) continue;
      const nb::object variable = variable_of(x);
      const nb::object arguments = tracked_if_needed(picked(vjps_[i], saved, out));
      PyObject* const edge[] = {variable.ptr(), vjps_[i].rule.ptr(), arguments.ptr()};
      edges.add(tracked_if_needed(as_tuple(edge)));
      sources.add(lib.id.get(x));
    }
    PyObject* const id = lib.id.get(out);
    const nb::object closure = tracked_if_needed(
        invoke(lib.partial, lib.add_gradients, id, tracked_if_needed(edges.tuple())));
    tracked_if_needed(nb::getattr(closure, lib.args_name));
    const nb::object node = lib.node_fields.make(
        {tracked_if_needed(parents.tuple()), name_, closure, untracked(sources.tuple()),
         untracked(as_tuple({&id, 1})), untracked(versions.tuple()), Py_False,
         untracked(operands.tuple()), results_, Py_None, Py_False, lib.nothing_hidden, tick()});
    lib.node.set(out, tracked_if_needed(node));
    tracked_if_needed(nb::borrow(out));
    return true;
  }

 private:
  static constexpr std::size_t kMaxInputs = 8;

  struct Vjp {  // a `BoundRule`
    nb::object rule, pick;
    nb::tuple constants;
    bool reads_output;
  };

  class Items {
   public:
    void add(nb::handle item) { held_[count_++] = nb::borrow(item); }
    nb::object tuple() const {
      PyObject* items[kMaxInputs];
      for (std::size_t i = 0; i < count_; ++i) items[i] = held_[i].ptr();
      return as_tuple({items, count_});
    }

   private:
    nb::object held_[kMaxInputs];
    std::size_t count_ = 0;
  };

  // Scanning a long tape would take the garbage collector a quarter of a step. So, as Python does
  // with tuples, we hide from it what can be in no cycle. A cycle needs an object of the user's,
  // which only a tensor with attributes of its own, or a node that Python made, can lead to.
  static bool leads_only_to_the_tape(PyObject* x) {
    const Library& lib = *library;
    if (!lib.is_tensor(x)) return !PyObject_IS_GC(x);
    const PyTypeObject *const own = Py_TYPE(x), *const plain = as_type(lib.tensor_class);
    return own->tp_basicsize == plain->tp_basicsize && own->tp_dictoffset == 0 &&
           !PyObject_GC_IsTracked(lib.node.get(x));
  }

  static nb::object untracked(nb::object x) {
    PyObject_GC_UnTrack(x.ptr());
    return x;
  }

  static nb::object variable_of(PyObject* x) {
    const Library& lib = *library;
    if (lib.variable.get(x) == Py_None) {
      PyObject* const is_parameter = lib.is_parameter.get(lib.status.get(x));
      lib.variable.set(x, untracked(lib.variable_fields.make(
                              {lib.id.get(x), lib.spec.get(x), is_parameter, Py_False})));
    }
    return nb::borrow(lib.variable.get(x));
  }

  // The rule's arguments, out of `(*saved, out, None, *constants)`.
  static nb::object picked(const Vjp& vjp, const nb::tuple& saved, PyObject* out) {
    const Library& lib = *library;
    nb::object output = nb::none();
    if (vjp.reads_output) {
      output = new_tensor(lib.data.get(out), lib.spec.get(out), lib.needs_grad_status.ptr());
      untracked(output);
      lib.variable.set(output.ptr(), variable_of(out));
      for (const Slot* slot : {&lib.id, &lib.version, &lib.is_view})
        slot->set(output.ptr(), slot->get(out));
    }
    const nb::object all = checked(PyTuple_New(saved.size() + 2 + vjp.constants.size()));
    Py_ssize_t next = 0;
    const auto add = [&](nb::handle x) { PyTuple_SET_ITEM(all.ptr(), next++, x.inc_ref().ptr()); };
    for (nb::handle x : saved) add(x);
    add(output);
    add(Py_None);
    for (nb::handle x : vjp.constants) add(x);
    return invoke(vjp.pick, all);
  }

  nb::object name_, results_, save_;
  bool is_usual_;
  std::vector<Vjp> vjps_;
};

}  // namespace sg
