// The kernels that Python calls. Each has the name, arguments and result of a reference kernel,
// and gives an empty result, having changed nothing, for a case that it leaves to that kernel.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "kernels/activation.h"
#include "kernels/fused_elementwise.h"
#include "runtime/array.h"

namespace sg {

using Arrays = std::vector<Array>;
using Sizes = std::vector<Index>;
using Optional = std::optional<Array>;
using Result = std::optional<Array>;
using Results = std::optional<Arrays>;
using Done = std::optional<bool>;  // of a kernel that only writes or checks
struct Ignored {};                 // an argument that only the reference kernel reads

// Up to this many elements a call costs more than its arithmetic, so that a plain loop beats
// several vectorised kernels. Some kernels below take nothing larger.
constexpr Index kSmall = 1024;
// A running sum in f32 takes this many terms. With more, their low digits would be lost.
constexpr Index kLongestSum = 128;

// Whether a contiguous copy would hold many repeats of the same memory.
inline bool is_large_broadcast(const Array& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) > 1 && x.stride(axis) == 0) return x.count() > kSmall;
  }
  return false;
}

// The shape of a batch of matrices.
inline Dims with_matrix(Dims batch, Index rows, Index columns) {
  batch.push(rows);
  batch.push(columns);
  return batch;
}

// Whether a contiguous `I64` index has only entries from 0 to below `size`.
inline bool is_within(const Array& index, Index size) {
  const std::uint64_t* const entries = index.data<std::uint64_t>();
  std::uint64_t signs = 0;  // a loop without a comparison is vectorised on any processor
  for (Index i = 0, count = index.count(); i < count; ++i)
    signs |= entries[i] | (size - 1 - entries[i]);
  return signs >> 63 == 0;
}

// elementwise.cpp. `function` is a position in `Loops::elementwise`.
Result elementwise(int function, std::span<const Array* const> inputs, double constant);
Results fused_elementwise(const Formula& formula, const Arrays& inputs);
// `key` starts with two words, and a value is dropped with probability `p`.
Dropout dropout_of(const Array& key, double p);
Result dropout(const Array& x, const Array& key, double p);

// complex.cpp, for `c64`. The first gives the kernel of an arithmetic operation, if there is one.
using Binary = Result (*)(const Array& a, const Array& b);
Binary complex_kernel(std::string_view name);
Result complex_from_parts(const Array& real, const Array& imag);
Result to_complex(const Array& x);
Result conj(const Array& x);
Result complex_abs_backward(const Array& grad, const Array& x, const Array& magnitude);
Result complex_sum(const Array& x, const std::vector<int>& axes, bool keepdims);

// fourier.cpp. Each loop is that of one of NumPy's generalised ufuncs, for `f32`.
struct FourierLoop {
  void (*run)(char** arrays, const Index* sizes, const Index* steps, void* data);
  void* data;
};
struct Fourier {
  enum { kComplex, kFromReal, kToReal } kind;
  FourierLoop for_even, for_odd;  // by the number of points
};
Result fourier(const Array& x, const Fourier& transform, Index n, int axis, double power,
               bool is_adjoint);

// copy.cpp
void copy_into(const Array& target, const Array& source);  // which broadcasts
Array contiguous(const Array& x);                          // `x` itself if it is
Optional contiguous(const Optional& x);
Array zeroed(const Array& x);
Result copy(const Array& x);
Result reshape(const Array& x, const Sizes& shape);  // where that takes a copy
Result full(const Array& value, const Sizes& shape);
Result concat(const Arrays& parts, int axis);
Result stack(const Arrays& parts, int axis);
Done assign(const Array& target, const Array& source);
Done add_into(const Array& total, const Array& term);

Result roll(const Array& x, const Sizes& shifts, const std::optional<std::vector<int>>& axes);
Result triangle(const Array& x, Index k, bool is_lower);
Result stretch(const Array& x, const Sizes& narrow, const Sizes& wide, const Sizes& shape);

// slices.cpp. A key is NumPy's, of ints, slices, `None` and `...`.
struct KeyItem {
  enum Kind { kInt, kSlice, kNewAxis, kEllipsis } kind;
  Index start, stop, step;
};
struct Key {
  std::vector<KeyItem> items;
};
Result surround(const Array& x, const Sizes& shape, const Key& key, double fill);
Result set_slice(const Array& x, const Array& values, const Key& key, Ignored rank);
Done add_into_slice(const Array& total, const Array& term, const Key& key);

// scalar.cpp: plain loops, for what has no form in `simd/`. The first gives the kernel of an
// operation on ints or bools, if there is one.
Binary integer_kernel(std::string_view name);
Result invert(const Array& x);
Result remainder(const Array& a, const Array& b, bool gives_quotient);
Result nan_to_num(const Array& x, double nan, std::optional<double> posinf,
                  std::optional<double> neginf);
Result astype(const Array& x, DType dtype);
Result arange(Index start, Index stop, Index step, DType dtype);
Result linspace(double start, double stop, Index count, DType dtype);
Result eye(Index rows, Index columns, Index k, DType dtype);
Result one_hot(const Array& index, Index classes, DType dtype, Ignored bounds);

// indexing.cpp. The indices broadcast together, and stand for neighbouring axes from `axis` on.
// With `is_along` there is one, which has the rank of `x` and chooses along `axis` alone. A
// negative index counts from the end if `wraps`.
Result gather(const Array& x, const Arrays& indices, Ignored key, Ignored bounds, int axis,
              bool is_along, bool wraps, Ignored padding);

// scatter.cpp, with the same indices
Result scatter(const Array& values, const Arrays& indices, const Sizes& shape, Ignored key,
               Ignored bounds, int axis, bool is_along, bool wraps);
// These start from `x`, and the values broadcast to what is chosen. The last of several is set.
enum class Update { Set, Multiply, Max, Min };
Result scatter_add(const Array& x, const Array& values, const Arrays& indices, Ignored key,
                   Ignored bounds, int axis, bool is_along, bool wraps);
Result scatter_update(Update kind, const Array& x, const Array& values, const Arrays& indices,
                      int axis, bool is_along, bool wraps);
// The gradients of `x` and of the values, for the result `out` of `Max` or `Min`.
Results scatter_extreme_backward(const Array& grad, const Array& x, const Array& values,
                                 const Array& out, const Arrays& indices, Ignored key,
                                 Ignored bounds, int axis, bool is_along, bool wraps);

// rows.cpp. The gradient of a table, as ascending indices and a row of values for each. Indices
// that are not needed hold the table's length, and their values are zero.
struct ReachedRows {
  const std::int64_t* indices;
  Index count, width;  // the rows that were reached, and the elements of each

  // Empty for a layout or a dtype that is left to the reference kernels.
  static std::optional<ReachedRows> of(const Array& indices, const Array& values,
                                       const Dims& table);
};
// From the indices and the terms of each lookup in turn, and the row that each passes over, or -1.
Results coalesce_rows(const Arrays& lookups, const Sizes& table, const Sizes& skipped);
// The same from their dense sum, and the indices of each lookup.
Results take_rows(const Array& total, const Arrays& lookups, const Sizes& skipped);
Done add_rows(const Array& total, const Array& indices, const Array& values);
Result spread_rows(const Array& indices, const Array& values, const Sizes& table);

// Asks for the start of a row. The processor finds the rest of a long one by itself.
template <class T>
void prefetch_row(const T* row, Index width) {
  const Index count = std::min<Index>(width, 256 / sizeof(T));
  for (Index i = 0; i < count; i += kAlignment / sizeof(T)) __builtin_prefetch(row + i);
}

// reduce.cpp. Axes are ascending.
enum class Reduce { Sum, Max, Min };
Result reduce(Reduce kind, const Array& x, const std::vector<int>& axes, bool keepdims);
// Sums a contiguous array over its first axis.
void sum_parts(const Array& parts, const Array& out);
Result vector_norm(const Array& x, const std::vector<int>& axes, bool keepdims, double order);
Result sum_of_squares(const Arrays& arrays);

// statistics.cpp. All but `prod` and `finish_variance` take only small arrays.
Result mean(const Array& x, const std::vector<int>& axes, bool keepdims, Index count);
Result variance(const Array& x, const std::vector<int>& axes, bool keepdims, double divisor,
                bool takes_root);
// The same from `squares`, the sums of squared deviations, or of squares unless it `centres`. A sum
// that has overflowed or underflowed is computed again from `x`.
Result finish_variance(const Array& squares, const Array& x, const std::vector<int>& axes,
                       double divisor, bool takes_root, bool centres);
Result prod(const Array& x, const std::vector<int>& axes, bool keepdims);
Result prod_backward(const Array& x, const Array& grad, const std::vector<int>& axes);
Result logsumexp(const Array& x, const std::vector<int>& axes, bool keepdims);
Result any_or_all(const Array& x, const std::vector<int>& axes, bool keepdims, bool is_any);
Result small_norm(const Array& x, const std::vector<int>& axes, bool keepdims, double order);
Result reduce_integers(Reduce kind, const Array& x, const std::vector<int>& axes, bool keepdims);
Result arg_extreme(const Array& x, std::optional<int> axis, bool keepdims, bool largest);

// scans.cpp
Results sort(const Array& x, int axis, bool descending, Index count);  // values, and their indices
Result cumsum(const Array& x, std::optional<int> axis);
Result cumprod(const Array& x, std::optional<int> axis);
Result logcumsumexp(const Array& x, std::optional<int> axis);
Results cummax(const Array& x, int axis);  // values, and their indices
Result linear_recurrence(const Array& links, const Array& terms, int axis, bool backwards);
// `sorted` is one row, or one for each row of `values`.
Result searchsorted(const Array& sorted, const Array& values, bool is_right);

// resample.cpp. `pad` takes only small arrays.
using Padding = std::tuple<int, Index, std::tuple<Index, Index>>;  // an axis, its size, two widths
Result pad(const Array& x, const std::vector<Padding>& steps, const std::string& mode);
// Multiplies by a `Sparse` matrix along one axis, which is counted from the end.
Result resample(const Array& x, const Array& starts, const Array& columns, const Array& weights,
                int axis);

// grid_sample.cpp
Result grid_sample(const Array& x, const Array& grid, const std::string& mode,
                   const std::string& padding, bool align_corners);
Result grid_sample_image_backward(const Array& grad, const Array& x, const Array& grid,
                                  const std::string& mode, const std::string& padding,
                                  bool align_corners);
Result grid_sample_grid_backward(const Array& grad, const Array& x, const Array& grid,
                                 const std::string& mode, const std::string& padding,
                                 bool align_corners);

// distance.cpp. The gradient is that of `x1`, with the whole batch.
Result cdist(const Array& x1, const Array& x2, double p);
Result cdist_backward(const Array& grad, const Array& x1, const Array& x2, const Array& distances,
                      double p);

// likelihoods.cpp
Result nll_loss(const Array& log_probs, const Array& labels, const Optional& weight, Index ignored,
                const std::string& reduction);
Result nll_loss_backward(const Array& grad, const Array& log_probs, const Array& labels,
                         const Optional& weight, Index ignored, const std::string& reduction);

// ctc.cpp. `log_probs` is (..., frames, classes). For each sequence there is the class of each
// state, and how many of the frames and of the states count.
Result ctc_loss(const Array& log_probs, const Array& states, const Array& frames,
                const Array& counts);
Result ctc_loss_backward(const Array& grad, const Array& log_probs, const Array& states,
                         const Array& frames, const Array& counts);

// domains.cpp. Both bounds belong to the interval. A NaN is left to the reference kernel.
Done check_domain(const Array& x, double low, double high, bool is_whole, Ignored takes_nan,
                  Ignored complaint);

// random.cpp. `draw` takes only small arrays. A sampler is NumPy's C functions for one
// distribution, in 32 and in 64 bits. Those of integers take two bounds.
struct Sampler {
  void *narrow, *wide;
  bool is_bounded;
};
Result draw(const Array& drawn, Sampler sampler, const Sizes& bounds, const Sizes& shape,
            DType dtype);
Result normal_noise(const Array& drawn, const Sizes& shape);
Result multinomial(const Array& weights, const Array& chances, Index n, bool replacement);

// matmul.cpp
Result matmul(Precision, const Array& a, const Array& b);
Result weighted_sum(Precision, const Array& weights,
                    const Array& rows);  // `matmul`, unless that has a NaN
Result outer(const Array& a, const Array& b);
// The weight of an `f32` product may be stored in 16 bits, and so may a `b` that is one matrix.
Result linear(Precision, const Array& x, const Array& weight, const Optional& bias);
Result widen(const Array& x);  // from 16 bits to `f32`
Result linear_weight_backward(Precision, const Array& grad, const Array& x);
// The product, and then the results of a formula that has it as its first input.
Results linear_chain(Precision, const Array& x, const Array& weight, const Optional& bias,
                     const Formula& formula, const Arrays& others);

// linear_algebra.cpp. Each declines a matrix that is singular or not finite, or nearly singular, so
// that the reference decides about it, and words the error.
Result cholesky(const Array& a, Ignored op);
Result solve_triangular(const Array& a, const Array& b, Ignored op, bool lower, bool unit);
Results lu(const Array& a);  // the factors, and the row that each row was exchanged with
Result solve(Ignored a, const Array& b, const Array& lu, const Array& pivots, Ignored op,
             bool transposes);
Result inv(Ignored a, const Array& lu, const Array& pivots, Ignored op, Ignored raises);
Results slogdet(Ignored a, const Array& lu, const Array& pivots);

// convolution.cpp, pooling.cpp and patches.cpp. A window is its inputs, outputs, kernel, stride,
// padding and dilation, each with a number for each spatial axis. That of adaptive pooling is its
// inputs and outputs alone.
using Window = std::vector<Sizes>;
Result conv(Precision, const Array& x, const Array& weight, const Optional& bias,
            const Window& window, Index groups);
// With an `Epilogue`.
Result conv_chain(Precision, const Array& x, const Array& weight, const Optional& bias,
                  const Window& window, Index groups, const Optional& means,
                  const Optional& variances, const Optional& gains, const Optional& shifts,
                  double eps, const Optional& residual, const ActivationName& activation);
Result conv_transpose(Precision, const Array& y, const Array& weight, const Optional& bias,
                      const Window& window, Index groups);
Result conv_weight(Precision, const Array& x, const Array& y, const Window& window, Index groups);
Results pool_extreme(const Array& x, const Window& window, bool largest);
Result pool_largest(const Array& x, const Window& window);  // without the places, along one axis
Result pool_extreme_backward(const Array& grad, const Array& places, const Window& window);
Result pool_sum(const Array& x, const Window& window);
Result pool_mean(const Array& x, const Window& window, bool with_padding,
                 std::optional<Index> divisor);
Result pool_counts(const Window& window, bool with_padding, DType dtype);
Result pool_spread(const Array& y, const Window& window);
Result unfold(const Array& x, const Window& window);
Result fold(const Array& patches, const Window& window);

// softmax.cpp
Result softmax(const Array& x, int axis, bool logarithm);
Result softmax_backward(const Array& grad, const Array& y, int axis, bool logarithm);
Result cross_entropy(const Array& logits, const Array& labels, Index ignored, double smoothing,
                     const std::string& reduction);
Result cross_entropy_backward(const Array& grad, const Array& logits, const Array& labels,
                              Index ignored, double smoothing, const std::string& reduction);

// norm.cpp. `layout` sees `x` as (outer, sets, runs, length), and each set is normalised apart.
// `norm` gives the result and the sets' moments, and `norm_backward` three gradients. With an
// activation they are those of both together, and only then does the second need the bias.
Results norm(const Array& x, const Optional& weight, const Optional& bias, const Sizes& layout,
             bool per_element, bool centres, double eps, const ActivationName& activation);
Results norm_backward(const Array& grad, const Array& x, const Optional& weight,
                      const Array& moments, const Sizes& layout, Index entries, bool per_element,
                      bool centres, double eps, const Optional& bias,
                      const ActivationName& activation);
Result norm_given(const Array& x, const Array& means, const Array& variances,
                  const Optional& weight, const Optional& bias, double eps);

// attention.cpp. The gradients have the whole batch, also those of operands that broadcast.
Result attention(Precision, const Array& q, const Array& k, const Array& v, const Optional& mask,
                 const Optional& key, bool causal, bool from_end, bool grouped, double scale,
                 double p);
Results attention_backward(Precision, const Array& grad, const Array& q, const Array& k,
                           const Array& v, const Optional& mask, const Optional& key, bool causal,
                           bool from_end, bool grouped, double scale, double p);
// `start` is one `I64`: how many positions the cache held before these.
Done cache_append(const Array& keys, const Array& values, const Array& k, const Array& v,
                  const Array& start);
Result cached_attention(Precision, const Array& q, const Array& keys, const Array& values,
                        const Optional& mask, const Array& start, bool causal, bool grouped,
                        double scale);
// Where the heads of `like` lie side by side in its rows, so do the result's: joining them again is
// then a view.
Array result_for_heads(Dims shape, const Array& like);

// rotary.cpp
Result rotary(const Array& x, const Array& positions, const Optional& frequencies, double base,
              bool interleaved, bool inverse);

// recurrent.cpp. `cell` is "lstm", "gru", "tanh" or "relu". The first gives the states and the
// gates. The second gives the gradients of `initial`, of `seen`, and for a GRU of the weight's
// products.
Results recurrent(Precision, const Array& seen, const Array& initial, const Array& weight,
                  const Optional& bias, const std::string& cell);
Results recurrent_backward(Precision, const Array& grad, const Array& initial, const Array& weight,
                           const Array& states, const Array& gates, const std::string& cell);

// cell.cpp. `before` and `after` are an LSTM's cell, or a GRU's output. The first gives the parts
// of the state and the gates. The second gives the gradients of `before`, of `seen`, and for a GRU,
// which has no `of_cell`, of `recalled`.
Results cell(const Array& seen, const Array& recalled, const Array& before, bool is_lstm);
Results cell_backward(const Array& of_output, const Optional& of_cell, const Array& before,
                      const Array& after, const Array& gates);

// bags.cpp. Without offsets, each row of `indices` is a bag. No bag holds the row `skipped`. The
// maxima come with their positions among the indices, or for an empty bag the number of those.
Result bag_sums(const Array& table, const Array& indices, const Optional& offsets,
                const Optional& scales, Index bags, Index skipped, bool is_mean, Ignored);
Results bag_maxima(const Array& table, const Array& indices, const Optional& offsets, Index bags,
                   Index skipped, Ignored);

// messages.cpp. Gives `count` rows, from zero or from `start`. Each edge adds its source's row of
// the table, times its scale, to its target.
Result pass_messages(const Array& table, const Array& sources, const Optional& scales,
                     const Array& targets, const Optional& start, Index count);

// optimizers.cpp. `numbers` are the learning rate, the weight decay, and then each parameter's
// count of steps, this one included. A gradient that has indices in `rows` is their `ReachedRows`.
using RowIndices = std::optional<std::vector<Optional>>;
Done sgd(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
         const Array& numbers, double momentum, double dampening, bool nesterov,
         const RowIndices& rows);
Done adam(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
          const Array& numbers, double beta1, double beta2, double eps, bool decoupled,
          const RowIndices& rows);
Done sparse_adam(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
                 const Array& numbers, double beta1, double beta2, double eps,
                 const RowIndices& rows);
Done rmsprop(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
             const Array& numbers, double alpha, double eps, double momentum, bool centred,
             const RowIndices& rows);
Done adagrad(const Arrays& weights, const Arrays& grads, const std::vector<Arrays>& states,
             const Array& numbers, double lr_decay, double eps, const RowIndices& rows);

}  // namespace sg
