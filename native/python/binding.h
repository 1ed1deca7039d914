// Makes a kernel callable from Python, at once or later with arguments that were read once.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <map>

#include "kernels/kernels.h"

template <>
struct nanobind::detail::type_caster<sg::Ignored> {
  NB_TYPE_CASTER(sg::Ignored, const_name("object"))
  bool from_python(handle, uint32_t, cleanup_list*) noexcept { return true; }
};

namespace sg {

namespace nb = nanobind;

// Runs a kernel into `outputs`, with no need of the GIL. False if it declined.
using Instruction = std::function<bool(const Arrays& outputs)>;

struct Kernel {
  nb::object function;
  std::function<Instruction(const nb::tuple&)> bind;  // gives an empty one for arguments it refuses
};

// By name. Defined in kernel_table.cpp, as are the next three.
const std::map<std::string, Kernel>& kernel_table();
bool read(nb::handle source, Formula& formula);
bool read(nb::handle source, Key& key);
bool read(nb::handle source, Sampler& sampler);
bool read(nb::handle source, Fourier& transform);  // in fourier_loops.cpp

template <class T>
bool read(nb::handle source, T& value) {
  return nb::try_cast(source, value);
}

inline bool read(nb::handle source, Array& array) { return Array::from(source, array); }

inline bool read(nb::handle source, DType& dtype) {
  dtype = Array::dtype_from(source);
  return true;
}

// An argument that is left out is `None`.
template <class... Values>
bool read_all(const nb::tuple& given, std::tuple<Values...>& values) {
  const std::size_t count = given.size();
  std::size_t i = 0;
  const auto next = [&] {
    return nb::handle(i < count ? PyTuple_GET_ITEM(given.ptr(), i++) : Py_None);
  };
  return count <= sizeof...(Values) &&
         std::apply([&](auto&... value) { return (read(next(), value) && ...); }, values);
}

inline nb::object to_python(bool done) { return nb::bool_(done); }
inline nb::object to_python(const Array& array) { return array.to_numpy(); }
inline nb::object to_python(const Arrays& arrays) {
  nb::list list;
  for (const Array& array : arrays) list.append(array.to_numpy());
  return nb::tuple(list);
}

// As a rule a kernel has written to the output already, since `Array::result` gave it that memory.
inline void deliver(std::span<const Array> results, const Arrays& outputs) {
  require(results.size() == outputs.size(), "replay: a kernel gave other results than planned");
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Array &result = results[i], &output = outputs[i];
    require(result.shape() == output.shape() && result.item_size() == output.item_size(),
            "replay: a kernel gave other results than planned");
    bool is_in_place = result.data<char>() == output.data<char>();
    for (int axis = 0; axis < result.rank(); ++axis)
      is_in_place &= result.stride(axis) == output.stride(axis);
    if (is_in_place) continue;
    const Array apart = result.empty_like();
    copy_into(apart, result);
    copy_into(output, apart);
  }
}
inline void deliver(const Array& result, const Arrays& outputs) { deliver({&result, 1}, outputs); }
inline void deliver(bool, const Arrays&) {}

// Arguments of another kind than the kernel's are a case that it declines.
template <class Given, class... Arguments>
Kernel kernel_of(std::function<Given(Arguments...)> function) {
  using Values = std::tuple<std::decay_t<Arguments>...>;
  const auto call = [function](const nb::args& given) {
    Values values;
    const Given result = read_all(given, values) ? std::apply(function, values) : std::nullopt;
    return result ? to_python(*result) : nb::none();
  };
  const auto bind = [function](const nb::tuple& given) -> Instruction {
    Values values;
    if (!read_all(given, values)) return {};
    return [function, values](const Arrays& outputs) {
      const Destinations destinations(outputs);
      const Given result = std::apply(function, values);
      if (result) deliver(*result, outputs);
      return result.has_value();
    };
  };
  return {nb::cpp_function(call), bind};
}

}  // namespace sg
