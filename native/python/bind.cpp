// The short path of an operation: find the cached `Call`, run its kernel, and wrap the result.
// Every decision is Python's. The checks are in the `Call`, a result's status is looked up in the
// table of `status.py`, and the closure on the tape is that of `record.py`.
#include "python/bind.h"

#include <nanobind/stl/string.h>

#include <cmath>
#include <memory>
#include <string>
#include <unordered_map>

#include "python/call_key.h"
#include "python/objects.h"
#include "python/record.h"

namespace sg {
namespace {

// The fields of a `Call`, read once.
struct Call {
  nb::object call, primitive = call.attr("primitive");
  nb::tuple kernels = to_tuple(call.attr("kernels")), outputs = to_tuple(call.attr("outputs")),
            has_gradient = to_tuple(call.attr("has_gradient")),
            params = to_tuple(call.attr("params").attr("values")());
  bool is_single = nb::cast<bool>(call.attr("is_single")),
       is_composite = nb::cast<bool>(call.attr("is_composite")),
       is_decomposed = primitive.attr("lower").is_none() && !primitive.attr("decompose").is_none(),
       may_use_bf16 = nb::cast<bool>(call.attr("may_use_bf16")),
       is_view = nb::cast<bool>(primitive.attr("is_view")),
       makes_data = nb::cast<bool>(primitive.attr("makes_data")),
       keeps_numbers = nb::cast<bool>(primitive.attr("keeps_numbers")),
       is_variadic = nb::len(nb::getattr(primitive, "starred")) > 0;
  std::size_t named_inputs = nb::len(nb::getattr(primitive, "input_names"));
  std::optional<DType> number_dtype = {};
  std::optional<Recorder> recorder = {};
  std::shared_ptr<Call> in_bf16 = {};
  std::string key = {};
  std::vector<nb::object> keyed_objects = {};
};

auto& calls = *new std::unordered_map<std::string_view, std::shared_ptr<Call>>();

std::shared_ptr<Call> find_call(PyObject* primitive, Objects inputs, PyObject* names) {
  const Py_ssize_t count = names ? PyTuple_GET_SIZE(names) : 0;
  PyObject* const* const params = inputs.data() + inputs.size();
  static CallKey& key = *new CallKey();
  key.clear();
  key.add_identity(primitive);
  for (PyObject* x : inputs)
    key.add_identity(library->is_tensor(x) ? library->spec.get(x) : (PyObject*)Py_TYPE(x));
  bool has_key = true;
  for (Py_ssize_t i = 0; i < count && has_key; ++i) {
    key.add_identity(PyTuple_GET_ITEM(names, i));
    has_key = key.add_parameter(params[i], as_type(library->static_class));
  }
  if (const auto found = has_key ? calls.find(key.bytes()) : calls.end(); found != calls.end())
    return found->second;

  std::string bytes(key.bytes());
  std::vector<nb::object> objects;
  for (PyObject* x : key.objects()) objects.push_back(nb::borrow(x));
  nb::dict by_name;
  for (Py_ssize_t i = 0; i < count; ++i)
    by_name[nb::handle(PyTuple_GET_ITEM(names, i))] = nb::handle(params[i]);
  std::shared_ptr<Call> made(
      new Call{invoke(library->call_class, primitive, as_tuple(inputs), by_name)});
  if (has_key && nb::cast<bool>(made->call.attr("is_cacheable"))) {
    made->key = std::move(bytes);
    made->keyed_objects = std::move(objects);
    // The old entries are freed last, since that can run Python code, which can come here.
    std::remove_reference_t<decltype(calls)> old;
    if (calls.size() >= library->max_calls) old.swap(calls);
    calls.emplace(made->key, made);
  }
  return made;
}

// The call itself, or its twin inside `matmul_precision`.
std::shared_ptr<Call> in_precision(std::shared_ptr<Call> call) {
  if (!call->may_use_bf16 ||
      !nb::getattr(library->context, library->bf16_name).is(nb::handle(Py_True)))
    return call;
  if (!call->in_bf16) call->in_bf16.reset(new Call{call->call.attr("in_bf16")});
  return call->in_bf16;
}

// The usual numbers are converted here, and all others by Python, which checks their range.
nb::object array_of(Call& call, PyObject* number) {
  if (number == Py_None || call.keeps_numbers) return nb::borrow(number);
  if (!call.number_dtype) {
    const std::string name = nb::cast<std::string>(call.call.attr("host_number_dtype"));
    call.number_dtype = name == "f32"   ? DType::F32
                        : name == "f64" ? DType::F64
                        : name == "i64" ? DType::I64
                                        : DType::Other;
  }
  int overflow = !PyLong_CheckExact(number);
  const std::int64_t whole = overflow ? 0 : PyLong_AsLongLongAndOverflow(number, &overflow);
  if (call.number_dtype == DType::I64 && !overflow) return Array::scalar(DType::I64, whole);
  if (PyFloat_CheckExact(number) || !overflow) {
    const double real = overflow ? PyFloat_AS_DOUBLE(number) : double(whole);
    if (call.number_dtype == DType::F64) return Array::scalar(DType::F64, real);
    if (call.number_dtype == DType::F32 && (std::abs(real) < 1e38 || !std::isfinite(real)))
      return Array::scalar(DType::F32, float(real));
  }
  return invoke(library->array_of, call.call, number);
}

// The result of the first kernel that takes the case, or no object if none does.
nb::object run_kernels(Call& call, Objects inputs) {
  constexpr std::size_t kMaxArguments = 16;
  const std::size_t arrays = call.is_variadic ? call.named_inputs + 1 : inputs.size();
  const std::size_t count = arrays + call.params.size();
  if (count > kMaxArguments || call.kernels.size() == 0) return {};
  const auto data_of = [&](PyObject* x) {
    return library->is_tensor(x) ? nb::borrow(library->data.get(x)) : array_of(call, x);
  };
  nb::object held[kMaxArguments];
  for (std::size_t i = 0; i < arrays - call.is_variadic; ++i) held[i] = data_of(inputs[i]);
  if (call.is_variadic) {
    nb::list starred;
    for (PyObject* x : inputs.subspan(call.named_inputs)) starred.append(data_of(x));
    held[arrays - 1] = std::move(starred);
  }
  PyObject* arguments[kMaxArguments];
  for (std::size_t i = 0; i < count; ++i)
    arguments[i] = i < arrays ? held[i].ptr() : PyTuple_GET_ITEM(call.params.ptr(), i - arrays);

  for (nb::handle kernel : call.kernels) {
    nb::object result = nb::steal(PyObject_Vectorcall(kernel.ptr(), arguments, count, nullptr));
    if (!result.is_valid()) {
      nb::python_error error;
      invoke(library->explain_failure, call.call, as_tuple(inputs), error.value());
      throw error;
    }
    if (!result.is_none()) return result;
  }
  return call.outputs.size() ? nb::object() : nb::none();  // a kernel that only writes has run
}

// It is usually that of an input, which is found here. Python makes a new one.
nb::object origin_of(Objects inputs, PyObject* status) {
  for (PyObject* x : inputs) {
    if (!library->is_tensor(x) || library->status.get(x) != status) continue;
    if (PyObject* const origin = library->origin.get_if_set(x)) return nb::borrow(origin);
  }
  return invoke(library->origin_of, as_tuple(inputs), status);
}

nb::object apply(PyObject* primitive, Objects inputs, PyObject* names) {
  const std::shared_ptr<Call> held = in_precision(find_call(primitive, inputs, names));
  Call& call = *held;
  const nb::object interpreter = nb::getattr(library->context, library->interpreter_name);
  const auto in_python = [&] { return interpreter.attr("process")(call.call, as_tuple(inputs)); };
  constexpr std::size_t kMaxOutputs = 4;
  const std::size_t count = call.outputs.size();
  const nb::object mode = nb::getattr(library->context, library->mode_name);
  if (!interpreter.is(library->eager) || count > kMaxOutputs ||
      !mode.type().is(library->mode_class)) {
    return in_python();
  }

  long seen = 0;
  bool is_indirect = false;  // an input's data is not an array that a kernel can read
  for (PyObject* x : inputs) {
    if (!library->is_tensor(x)) continue;
    PyObject* const status = library->status.get(x);
    if (!Py_IS_TYPE(status, as_type(library->status_class))) return in_python();
    PyTypeObject* const data_type = Py_TYPE(library->data.get(x));
    if (data_type == as_type(library->batched_class)) return in_python();
    is_indirect |= data_type->tp_base == as_type(library->indirect_class);
    seen |= PyLong_AsLong(library->bits.get(status));
  }
  PyObject* statuses[kMaxOutputs];
  bool is_recorded = false;
  for (std::size_t i = 0; i < count; ++i) {
    const long place = 2 * seen + (PyTuple_GET_ITEM(call.has_gradient.ptr(), i) == Py_True);
    PyObject* const status = statuses[i] =
        call.makes_data ? library->data_status.ptr()
                        : PyTuple_GetItem(library->outcomes.get(mode.ptr()), place);
    if (!status) throw nb::python_error();
    if (status == Py_None) return in_python();  // which raises the `TapeError`, or warns
    is_recorded |=
        library->is_taped.get(status) == Py_True || library->needs_grad.get(status) == Py_True;
  }
  is_recorded &= library->is_enabled.get(mode.ptr()) == Py_True;
  if (is_recorded && call.is_composite)
    return call.call.attr("decomposition").attr("apply")(as_tuple(inputs));

  nb::object arrays = is_indirect ? nb::object() : run_kernels(call, inputs);
  const bool is_listed = !arrays.is_valid() || !call.is_single;
  if (!arrays.is_valid())
    arrays = invoke(call.is_decomposed && !is_indirect ? library->decompose : library->evaluate,
                    call.call, as_tuple(inputs));
  nb::object outputs[kMaxOutputs];
  PyObject* pointers[kMaxOutputs];
  for (std::size_t i = 0; i < count; ++i) {
    const nb::object array = is_listed ? checked(PySequence_GetItem(arrays.ptr(), i)) : arrays;
    outputs[i] =
        new_tensor(array.ptr(), PyTuple_GET_ITEM(call.outputs.ptr(), i), statuses[i], call.is_view);
    pointers[i] = outputs[i].ptr();
    if (library->has_origin.get(statuses[i]) == Py_True)
      library->origin.set(pointers[i], origin_of(inputs, statuses[i]));
    if (call.is_view && library->is_tensor(inputs[0]) && library->version.get(inputs[0]) != Py_None)
      invoke(library->mark_view, outputs[i], inputs[0]);
  }
  if (is_recorded) {
    if (!call.recorder) {
      Recorder made(call.call);  // which runs Python, so another thread may come here meanwhile
      if (!call.recorder) call.recorder = std::move(made);
    }
    if (!call.recorder->record(inputs, pointers[0]))
      invoke(library->record, call.call, as_tuple(inputs), as_tuple({pointers, count}));
  }
  return call.is_single ? std::move(outputs[0]) : as_tuple({pointers, count});
}

// These two are called without nanobind, whose dispatch would take as long as they do.
template <class Body>
PyObject* translating_errors(Py_ssize_t count, Py_ssize_t least, const Body& body) {
  try {
    if (!library || count < least) throw nb::type_error("bind: not configured, or no arguments");
    return body().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  }
  return nullptr;
}

PyObject* bind_function(PyObject*, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  return translating_errors(
      count, 1, [&] { return apply(args[0], {args + 1, std::size_t(count - 1)}, names); });
}

PyObject* new_tensor_function(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return translating_errors(count, 3, [&] { return new_tensor(args[0], args[1], args[2]); });
}

PyMethodDef functions[] = {
    {"bind", PyCFunction(reinterpret_cast<void*>(bind_function)), METH_FASTCALL | METH_KEYWORDS},
    {"new_tensor", PyCFunction(reinterpret_cast<void*>(new_tensor_function)), METH_FASTCALL},
    {}};

}  // namespace

void define_bind(nb::module_& module) {
  if (PyModule_AddFunctions(module.ptr(), functions) < 0) throw nb::python_error();
  module.def("configure_bind", [](const nb::dict& given) { library = new Library{given}; });
}

}  // namespace sg
