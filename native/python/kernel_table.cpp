// Every kernel, under the name that its reference has.
#include <dlfcn.h>

#include "python/binding.h"

namespace sg {
namespace {

using Constant = std::optional<double>;

Kernel elementwise_kernel(int index, int inputs, Binary on_integers, Binary on_complex) {
  const auto run = [index](std::initializer_list<const Array*> arrays, Constant constant = {}) {
    return elementwise(index, {arrays.begin(), arrays.size()}, constant.value_or(0));
  };
  using A = const Array&;
  if (inputs == 1) return kernel_of(std::function([=](A a, Constant c) { return run({&a}, c); }));
  if (inputs == 2) {
    return kernel_of(std::function([=](A a, A b, Constant c) {
      if (on_complex && (a.dtype() == DType::C64 || b.dtype() == DType::C64))
        return on_complex(a, b);
      const DType dtype = a.dtype() == DType::Bool ? b.dtype() : a.dtype();  // it may be a mask
      const bool is_float = dtype == DType::F32 || dtype == DType::F64;
      return on_integers && !is_float ? on_integers(a, b) : run({&a, &b}, c);
    }));
  }
  return kernel_of(std::function([=](A a, A b, A c) { return run({&a, &b, &c}); }));
}

// A kernel that is built on products has a second name, under which it may round to `bf16`.
template <class Given, class... Arguments>
void add_product(std::map<std::string, Kernel>& table, const std::string& name,
                 Given (*function)(Precision, Arguments...)) {
  for (Precision precision : {Precision::kFull, Precision::kBf16}) {
    table[precision == Precision::kFull ? name : name + "_bf16"] = kernel_of(
        std::function([=](Arguments... arguments) { return function(precision, arguments...); }));
  }
}

std::map<std::string, Kernel> make_table() {
  std::map<std::string, Kernel> table;
  const auto add = [&](const std::string& name, auto function) {
    table[name] = kernel_of(std::function(function));
  };

  const Elementwise<float>* functions = loops<float>().elementwise;
  for (int i = 0; functions[i].name; ++i)
    table[functions[i].name] =
        elementwise_kernel(i, functions[i].inputs, integer_kernel(functions[i].name),
                           complex_kernel(functions[i].name));
  for (const char* name : {"and", "or", "xor", "lshift", "rshift"}) add(name, integer_kernel(name));
  for (auto pair : {std::pair("sum", Reduce::Sum), {"max", Reduce::Max}, {"min", Reduce::Min}}) {
    add(pair.first,
        [kind = pair.second](const Array& x, const std::vector<int>& axes, bool keepdims) {
          return reduce(kind, x, axes, keepdims);
        });
  }
  for (bool logarithm : {false, true}) {
    const std::string name = logarithm ? "log_softmax" : "softmax";
    add(name, [=](const Array& x, int axis) { return softmax(x, axis, logarithm); });
    add(name + "_backward", [=](const Array& grad, const Array& y, int axis) {
      return softmax_backward(grad, y, axis, logarithm);
    });
  }

  using A = const Array&;
  using Axes = const std::vector<int>&;
  for (bool first : {true, false}) {
    add(first ? "floordiv" : "mod", [=](A a, A b) { return remainder(a, b, first); });
    add(first ? "tril" : "triu", [=](A x, Index k) { return triangle(x, k, first); });
    add(first ? "any" : "all",
        [=](A x, Axes axes, bool keepdims) { return any_or_all(x, axes, keepdims, first); });
    add(first ? "argmax" : "argmin", [=](A x, std::optional<int> axis, bool keepdims) {
      return arg_extreme(x, axis, keepdims, first);
    });
    add(first ? "std" : "var", [=](A x, Axes axes, bool keepdims, double divisor) {
      return variance(x, axes, keepdims, divisor, first);
    });
  }
  for (auto pair : {std::pair("scatter_set", Update::Set),
                    {"scatter_multiply", Update::Multiply},
                    {"scatter_max", Update::Max},
                    {"scatter_min", Update::Min}}) {
    add(pair.first, [kind = pair.second](A x, A values, const Arrays& indices, Ignored, Ignored,
                                         int axis, bool is_along, bool wraps) {
      return scatter_update(kind, x, values, indices, axis, is_along, wraps);
    });
  }
  add("random", draw);
  add("complex", complex_from_parts);
  add("contiguous", [](A x) { return x.contiguous() ? Result(x) : copy(x); });
  // A view is no step of a replay, so it needs no instruction.
  table["broadcast_to"] = {nb::cpp_function(&Array::broadcast_view),
                           [](const nb::tuple&) { return Instruction(); }};

#define SG_PRODUCT(name) add_product(table, #name, sg::name)
  SG_PRODUCT(matmul);
  SG_PRODUCT(weighted_sum);
  SG_PRODUCT(linear);
  SG_PRODUCT(linear_weight_backward);
  SG_PRODUCT(linear_chain);
  SG_PRODUCT(conv);
  SG_PRODUCT(conv_chain);
  SG_PRODUCT(conv_transpose);
  SG_PRODUCT(conv_weight);
  SG_PRODUCT(attention);
  SG_PRODUCT(attention_backward);
  SG_PRODUCT(cached_attention);
  SG_PRODUCT(recurrent);
  SG_PRODUCT(recurrent_backward);

#define SG_KERNEL(name) {#name, kernel_of(std::function(sg::name))}
  table.insert({SG_KERNEL(fused_elementwise),
                SG_KERNEL(dropout),
                SG_KERNEL(conj),
                SG_KERNEL(complex_abs_backward),
                SG_KERNEL(fourier),
                SG_KERNEL(invert),
                SG_KERNEL(nan_to_num),
                SG_KERNEL(astype),
                SG_KERNEL(arange),
                SG_KERNEL(linspace),
                SG_KERNEL(eye),
                SG_KERNEL(pad),
                SG_KERNEL(resample),
                SG_KERNEL(grid_sample),
                SG_KERNEL(grid_sample_image_backward),
                SG_KERNEL(grid_sample_grid_backward),
                SG_KERNEL(cdist),
                SG_KERNEL(cdist_backward),
                SG_KERNEL(nll_loss),
                SG_KERNEL(nll_loss_backward),
                SG_KERNEL(ctc_loss),
                SG_KERNEL(ctc_loss_backward),
                SG_KERNEL(one_hot),
                SG_KERNEL(multinomial),
                SG_KERNEL(normal_noise),
                SG_KERNEL(check_domain),
                SG_KERNEL(copy),
                SG_KERNEL(reshape),
                SG_KERNEL(full),
                SG_KERNEL(concat),
                SG_KERNEL(stack),
                SG_KERNEL(roll),
                SG_KERNEL(stretch),
                SG_KERNEL(assign),
                SG_KERNEL(add_into),
                SG_KERNEL(surround),
                SG_KERNEL(add_into_slice),
                SG_KERNEL(gather),
                SG_KERNEL(scatter),
                SG_KERNEL(scatter_add),
                SG_KERNEL(pass_messages),
                SG_KERNEL(scatter_extreme_backward),
                SG_KERNEL(set_slice),
                SG_KERNEL(coalesce_rows),
                SG_KERNEL(take_rows),
                SG_KERNEL(add_rows),
                SG_KERNEL(spread_rows),
                SG_KERNEL(sum_of_squares),
                SG_KERNEL(vector_norm),
                SG_KERNEL(mean),
                SG_KERNEL(finish_variance),
                SG_KERNEL(prod),
                SG_KERNEL(prod_backward),
                SG_KERNEL(logsumexp),
                SG_KERNEL(sort),
                SG_KERNEL(cumsum),
                SG_KERNEL(cumprod),
                SG_KERNEL(logcumsumexp),
                SG_KERNEL(cummax),
                SG_KERNEL(linear_recurrence),
                SG_KERNEL(searchsorted),
                SG_KERNEL(outer),
                SG_KERNEL(cholesky),
                SG_KERNEL(solve_triangular),
                SG_KERNEL(lu),
                SG_KERNEL(solve),
                SG_KERNEL(inv),
                SG_KERNEL(slogdet),
                SG_KERNEL(pool_extreme),
                SG_KERNEL(pool_largest),
                SG_KERNEL(pool_extreme_backward),
                SG_KERNEL(pool_sum),
                SG_KERNEL(pool_mean),
                SG_KERNEL(pool_counts),
                SG_KERNEL(pool_spread),
                SG_KERNEL(unfold),
                SG_KERNEL(fold),
                SG_KERNEL(cross_entropy),
                SG_KERNEL(cross_entropy_backward),
                SG_KERNEL(norm),
                SG_KERNEL(norm_backward),
                SG_KERNEL(norm_given),
                SG_KERNEL(cache_append),
                SG_KERNEL(rotary),
                SG_KERNEL(cell),
                SG_KERNEL(cell_backward),
                SG_KERNEL(bag_sums),
                SG_KERNEL(bag_maxima),
                SG_KERNEL(sgd),
                SG_KERNEL(adam),
                SG_KERNEL(sparse_adam),
                SG_KERNEL(adagrad),
                SG_KERNEL(rmsprop)});
  return table;
}

}  // namespace

const std::map<std::string, Kernel>& kernel_table() {
  static const auto& table = *new auto(make_table());  // never destroyed: it holds Python objects
  return table;
}

bool read(nb::handle source, Key& key) {
  if (!PyTuple_Check(source.ptr())) return false;
  key.items.reserve(PyTuple_GET_SIZE(source.ptr()));
  for (nb::handle given : nb::borrow<nb::tuple>(source)) {
    KeyItem& item = key.items.emplace_back();
    if (given.is_none() || given.ptr() == Py_Ellipsis) {
      item.kind = given.is_none() ? KeyItem::kNewAxis : KeyItem::kEllipsis;
    } else if (PySlice_Check(given.ptr())) {
      item.kind = KeyItem::kSlice;
      if (PySlice_Unpack(given.ptr(), &item.start, &item.stop, &item.step) < 0)
        throw nb::python_error();
    } else if (!PyLong_CheckExact(given.ptr()) || !nb::try_cast(given, item.start)) {
      return false;
    }
  }
  return true;
}

// From the name of a method of NumPy's `Generator`, whose module exports the functions behind it.
// They are found in the running NumPy, so that every device draws the same numbers under any
// version.
bool read(nb::handle source, Sampler& sampler) {
  static void* library = nullptr;
  if (!library) {
    const nb::object path = nb::module_::import_("numpy.random._generator").attr("__file__");
    library = dlopen(nb::cast<std::string>(path).c_str(), RTLD_LAZY);
  }
  std::string method;
  if (!library || !nb::try_cast(source, method)) return false;
  const auto find = [](const char* narrow, const char* wide, bool is_bounded) {
    return Sampler{dlsym(library, narrow), dlsym(library, wide), is_bounded};
  };
  static const std::map<std::string, Sampler> samplers = {
      {"random", find("random_standard_uniform_fill_f", "random_standard_uniform_fill", false)},
      {"standard_normal",
       find("random_standard_normal_fill_f", "random_standard_normal_fill", false)},
      {"integers", find("random_bounded_uint32_fill", "random_bounded_uint64_fill", true)}};
  const auto found = samplers.find(method);
  if (found != samplers.end()) sampler = found->second;
  return found != samplers.end();
}

// From (steps, shapes, inputs, period), where a step is (name, operands, constant, use).
bool read(nb::handle source, Formula& formula) {
  std::tuple<std::vector<std::tuple<std::string, std::vector<int>, double, int>>,
             std::vector<Sizes>, int, Index>
      given;
  if (!nb::try_cast(source, given)) return false;
  formula = {{}, std::get<1>(given), std::get<2>(given), std::get<3>(given)};
  for (const auto& [name, operands, constant, use] : std::get<0>(given)) {
    require(use >= Step::kNone && use <= Step::kColumnSums, "fused_elementwise: bad formula");
    const int i = elementwise_function(name, int(operands.size()));
    Step& step = formula.steps.emplace_back(Step{i, {}, constant, Step::Use(use)});
    std::copy(operands.begin(), operands.end(), step.operands);
  }
  prepare(formula);
  return true;
}

}  // namespace sg
