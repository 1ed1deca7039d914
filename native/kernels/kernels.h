// The kernels that Python calls. Each has the name, arguments and result of a reference kernel,
// and gives an empty result, having changed nothing, for a case that it leaves to that kernel.
#pragma once

#include <string>
#include <vector>

#include "runtime/array.h"

namespace sg {

using Result = std::optional<Array>;
using Arrays = std::vector<Array>;

// elementwise.cpp. `index` is a position in `Loops::elementwise`.
Result elementwise(int index, const Array& a, const Array& b, double constant);
Result add_into(const Array& total, const Array& term);
// A float array itself if it is contiguous, or else a copy.
Array contiguous(const Array& x);

// reduce.cpp. Axes are ascending.
enum class Reduce { Sum, Max, Min };
Result reduce(Reduce kind, const Array& x, const std::vector<int>& axes, bool keepdims);
Result linear_bias_backward(const Array& grad);

// matmul.cpp
Result matmul(const Array& a, const Array& b);
Result linear(const Array& x, const Array& weight, const std::optional<Array>& bias);
Result linear_input_backward(const Array& grad, const Array& weight);
Result linear_weight_backward(const Array& grad, const Array& x);
// This thread's room for `Loops::product`.
void* product_scratch();

// convolution.cpp. A window is its inputs, outputs, kernel, stride, padding and dilation, each
// with a number for each spatial axis.
using Window = std::vector<std::vector<Index>>;
Result conv(const Array& x, const Array& weight, const std::optional<Array>& bias,
            const Window& window, Index groups);
Result conv_transpose(const Array& y, const Array& weight, const std::optional<Array>& bias,
                      const Window& window, Index groups);
Result conv_weight(const Array& x, const Array& y, const Window& window, Index groups);

// softmax.cpp
Result softmax(const Array& x, int axis, bool logarithm);
Result cross_entropy(const Array& logits, const Array& labels, Index ignored, double smoothing,
                     const std::string& reduction);
Result cross_entropy_backward(const Array& grad, const Array& logits, const Array& labels,
                              Index ignored, double smoothing, const std::string& reduction);

// optimizers.cpp. `steps` counts each parameter's steps, this one included.
std::optional<bool> sgd(const Arrays& weights, const Arrays& grads,
                        const std::vector<Arrays>& states, const std::vector<Index>& steps,
                        double lr, double weight_decay, double momentum, double dampening,
                        bool nesterov);
std::optional<bool> adam(const Arrays& weights, const Arrays& grads,
                         const std::vector<Arrays>& states, const std::vector<Index>& steps,
                         double lr, double weight_decay, double beta1, double beta2, double eps,
                         bool decoupled);

}  // namespace sg
