// An elementwise function of one input, which a kernel applies to its result while that is in the
// cache.
#pragma once

#include <string>
#include <tuple>

#include "runtime/array.h"
#include "runtime/isa.h"

namespace sg {

// Its position in `Loops::elementwise`.
inline int elementwise_function(const std::string& name, int inputs) {
  const Elementwise<float>* const functions = loops<float>().elementwise;
  int i = 0;
  while (functions[i].name && name != functions[i].name) ++i;
  require(functions[i].name && functions[i].inputs == inputs, "fused_elementwise: bad formula");
  return i;
}

using ActivationName = std::optional<std::tuple<std::string, double>>;  // with its constant

struct Activation {
  int function;  // a position in `Loops::elementwise`
  double constant;

  static std::optional<Activation> named(const ActivationName& name) { return find(name, "", 1); }
  // The function that takes a gradient and the input.
  static std::optional<Activation> backward_of(const ActivationName& name) {
    return find(name, "_backward", 2);
  }

  // `first` is the gradient, or else `x` again.
  template <class T>
  void apply(const Loops<T>& table, const T* first, T* x, Index count) const {
    table.elementwise[function].loop({first}, {x}, {x}, T(constant), x, count);
  }

 private:
  static std::optional<Activation> find(const ActivationName& name, const char* suffix,
                                        int inputs) {
    if (!name) return std::nullopt;
    return Activation{elementwise_function(std::get<0>(*name) + suffix, inputs),
                      std::get<1>(*name)};
  }
};

}  // namespace sg
