// Checks the arguments of a convolution, and gives it to the first algorithm that takes it.
#include "kernels/convolution.h"

namespace sg {
namespace {

// The channels in each of `groups`, of an array with a batch or a weight with two such axes.
Index per_group(const Array& x, int axis, const Geometry& geometry, Index groups) {
  require(x.rank() == geometry.rank + 2 && groups > 0 && x.size(axis) % groups == 0,
          "conv: bad shapes");
  return x.size(axis) / groups;
}

// Calls run(algorithm) on each in turn, until one gives true. The last takes every case.
template <class T, class Run>
void try_algorithms(const Run& run) {
  [&](auto... algorithm) { (void)(run(algorithm) || ...); }(
      PointwiseConvolution<T>{}, DepthwiseConvolution<T>{}, NarrowConvolution<T>{},
      WinogradConvolution<T>{}, DirectConvolution<T>{});
}

Result convolve(Precision precision, const Array& x, const Array& weight, const Optional& bias,
                const Window& window, Index groups, bool is_transposed,
                const EpilogueParts& parts) {
  const Geometry geometry(window);
  const Index first = per_group(weight, 0, geometry, groups), second = weight.size(1);
  const Index inputs = is_transposed ? first : second, outputs = is_transposed ? second : first;
  Index channels;
  if (__builtin_mul_overflow(outputs, groups, &channels)) throw std::bad_alloc();
  const auto shape_of = [&](Index count, bool is_input) {
    return is_input ? geometry.inputs({x.size(0), count}) : geometry.outputs({x.size(0), count});
  };
  require(per_group(x, 1, geometry, groups) == inputs &&
              x.shape() == shape_of(x.size(1), !is_transposed) &&
              weight.shape() == geometry.kernel({weight.size(0), second}) &&
              (!bias || bias->shape() == Dims{channels}),
          "conv: bad shapes");
  if (x.count() == 0 || weight.count() == 0 || !geometry.is_compact()) return std::nullopt;

  const DType dtype = common_dtype(x, weight, bias, parts.means, parts.variances, parts.weight,
                                   parts.bias, parts.residual);
  return with_float_type(dtype, [&]<class T>(T) {
    const Array out = Array::result(shape_of(channels, is_transposed), dtype);
    const Array images = contiguous(x), filters = contiguous(weight);
    const Optional offsets = contiguous(bias);
    const Epilogue<T> epilogue(out, parts);
    const Convolution<T> conv{products<T>(precision), geometry, x.size(0), groups, inputs, outputs,
                              is_transposed};
    const Operands<T> operands{images.data<T>(), filters.data<T>(),
                               offsets ? offsets->data<T>() : nullptr, out, epilogue};
    try_algorithms<T>([&](auto algorithm) { return algorithm.apply(conv, operands); });
    return out;
  });
}

}  // namespace

Result conv(Precision precision, const Array& x, const Array& weight, const Optional& bias,
            const Window& window, Index groups) {
  return convolve(precision, x, weight, bias, window, groups, false, {});
}

Result conv_chain(Precision precision, const Array& x, const Array& weight, const Optional& bias,
                  const Window& window, Index groups, const Optional& means,
                  const Optional& variances, const Optional& gains, const Optional& shifts,
                  double eps, const Optional& residual, const ActivationName& activation) {
  return convolve(precision, x, weight, bias, window, groups, false,
                  {means, variances, gains, shifts, eps, residual, Activation::named(activation)});
}

Result conv_transpose(Precision precision, const Array& y, const Array& weight,
                      const Optional& bias, const Window& window, Index groups) {
  return convolve(precision, y, weight, bias, window, groups, true, {});
}

Result conv_weight(Precision precision, const Array& x, const Array& y, const Window& window,
                   Index groups) {
  const Geometry geometry(window);
  const Index inputs = per_group(x, 1, geometry, groups),
              outputs = per_group(y, 1, geometry, groups);
  require(x.shape() == geometry.inputs({x.size(0), x.size(1)}) &&
              y.shape() == geometry.outputs({x.size(0), y.size(1)}),
          "conv: bad shapes");
  if (x.count() == 0 || y.count() == 0 || !geometry.is_compact()) return std::nullopt;

  return with_float_type(common_dtype(x, y), [&]<class T>(T) {
    const Array out = Array::result(geometry.kernel({y.size(1), inputs}), x.dtype());
    const Array images = contiguous(x), grads = contiguous(y);
    const Convolution<T> conv{products<T>(precision), geometry, x.size(0), groups, inputs, outputs};
    const WeightOperands<T> operands{images.data<T>(), grads.data<T>(), out};
    try_algorithms<T>([&](auto algorithm) { return algorithm.differentiate(conv, operands); });
    return out;
  });
}

}  // namespace sg
