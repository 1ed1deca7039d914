// The Python module: a dictionary of kernels, and the choice of threads and instruction set.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kernels/kernels.h"
#include "runtime/isa.h"
#include "runtime/thread_pool.h"

namespace nb = nanobind;
using namespace sg;

namespace {

nb::object elementwise_kernel(int index, int inputs) {
  if (inputs == 1) {
    return nb::cpp_function(
        [index](const Array& x, double constant) { return elementwise(index, x, x, constant); },
        nb::arg(), nb::arg("constant") = 0.0);
  }
  return nb::cpp_function(
      [index](const Array& a, const Array& b, double constant) {
        return elementwise(index, a, b, constant);
      },
      nb::arg(), nb::arg(), nb::arg("constant") = 0.0);
}

nb::object reduce_kernel(Reduce kind) {
  return nb::cpp_function([kind](const Array& x, const std::vector<int>& axes, bool keepdims) {
    return reduce(kind, x, axes, keepdims);
  });
}

nb::object softmax_kernel(bool logarithm) {
  return nb::cpp_function(
      [logarithm](const Array& x, int axis) { return softmax(x, axis, logarithm); });
}

nb::object convolution_kernel(decltype(&conv) kernel) {
  return nb::cpp_function(kernel, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

nb::dict kernels() {
  nb::dict all;
  const Elementwise<float>* functions = loops<float>().elementwise;
  for (int i = 0; functions[i].name; ++i) {
    all[functions[i].name] = elementwise_kernel(i, functions[i].inputs);
  }
  all["add_into"] = nb::cpp_function(&add_into);
  all["sum"] = reduce_kernel(Reduce::Sum);
  all["max"] = reduce_kernel(Reduce::Max);
  all["min"] = reduce_kernel(Reduce::Min);
  all["matmul"] = nb::cpp_function(&matmul);
  all["linear"] = nb::cpp_function(&linear, nb::arg(), nb::arg(), nb::arg("bias") = nb::none());
  all["linear_input_backward"] = nb::cpp_function(&linear_input_backward);
  all["linear_weight_backward"] = nb::cpp_function(&linear_weight_backward);
  all["linear_bias_backward"] = nb::cpp_function(&linear_bias_backward);
  all["conv"] = convolution_kernel(&conv);
  all["conv_transpose"] = convolution_kernel(&conv_transpose);
  all["conv_weight"] = nb::cpp_function(&conv_weight);
  all["softmax"] = softmax_kernel(false);
  all["log_softmax"] = softmax_kernel(true);
  all["cross_entropy"] = nb::cpp_function(&cross_entropy);
  all["cross_entropy_backward"] = nb::cpp_function(&cross_entropy_backward);
  all["sgd"] = nb::cpp_function(&sgd);
  all["adam"] = nb::cpp_function(&adam);
  return all;
}

}  // namespace

NB_MODULE(_shapegrad_native, module) {
  Array::import_numpy();
  module.def("kernels", &kernels);
  module.def("supported_isas", &supported_isas);
  module.def("active_isa", &active_isa);
  module.def("use_isa", &use_isa);
  module.def("thread_count", &thread_count);
  module.def("set_thread_count", &set_thread_count);
}
