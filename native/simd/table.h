// What each instruction set provides: serial loops over plain pointers.
// Shapes, strides, allocation and threads are the business of `kernels/`.
#pragma once

#include <cstdint>
#include <type_traits>

namespace sg {

using Index = std::intptr_t;

// A frozen weight may be stored as one of these. It is read as `f32`.
struct Bf16 {
  std::uint16_t bits;
};
struct F16 {
  std::uint16_t bits;
};
template <class S>
concept Narrow = std::is_same_v<S, Bf16> || std::is_same_v<S, F16>;

template <class T>
constexpr double kSmallestNormal = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;

// Whether a mean of squares that were computed in T has lost nothing to overflow or underflow.
template <class T>
__attribute__((always_inline)) inline bool is_in_range(double mean_square) {
  return mean_square >= kSmallestNormal<T> * 0x1p10 && mean_square < __builtin_inf();
}

// Element i is data[i & mask]. With a mask of 0, one vector of memory stands for a scalar.
template <class T>
struct Operand {
  const T* data;
  Index mask = -1;
};

// out[i] = f(a[i], b[i], c[i], constant). A loop reads only as many inputs as it has, and `out`
// may be one of them. A truth value is 0 or 1.
template <class T>
struct Elementwise {
  const char* name;
  int inputs;
  bool gives_truth;
  void (*loop)(Operand<T> a, Operand<T> b, const Operand<T>& c, T constant, T* out, Index count);
};

template <class T>
struct Reduction {
  T (*run)(const T* x, Index count);
  // out[j] reduces x[i * stride + j] over i.
  void (*columns)(const T* x, Index rows, Index stride, T* out, Index count);
};

// Its functions are always inlined, so that no copy compiled for one instruction set serves
// another.
template <class T>
struct Matrix {
  const T* data;
  Index row_stride, column_stride;

  __attribute__((always_inline)) Matrix from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  __attribute__((always_inline)) Matrix transposed() const {
    return {data, column_stride, row_stride};
  }
};

// Where a result goes: rows that are each contiguous.
template <class T>
struct Rows {
  T* data;
  Index stride;

  __attribute__((always_inline)) Rows from(Index row, Index column) const {
    return {data + row * stride + column, stride};
  }
};

// Element i is kept if Threefry, with this key, gives at least `threshold` at the counter i.
struct Dropout {
  std::uint32_t key[2];
  std::uint32_t threshold;  // out of 2^24
  double scale;
};

// One plane of max or min pooling. Tap t of output (i, j) reads x[i * pitch + j + offsets[t]],
// which came from the place i * row_step + j * column_step + places[t] of the input.
template <class T>
struct Pool {
  const T* x;
  const Index *offsets, *places;
  Index taps, rows, columns, pitch, row_step, column_step;
  const std::int32_t* first_places;  // of each output's first tap that is not in the padding
  bool largest;
};

// Row i has the weights from starts[i] to starts[i + 1], each in its column.
template <class T>
struct Sparse {
  const std::int64_t *starts, *columns;
  const T* weights;
};

// How `grid_sample` reads an image.
struct Sampling {
  enum Padding { kZeros, kBorder, kReflection };
  int rank, width;  // the number of axes, and of taps along each
  int sizes[3];     // the last axis first
  Padding padding;
  bool align_corners;
};

constexpr Index kPointTile = 256;

// What a tile of points reads. For each vector of points, an array has a vector for each tap.
template <class T>
struct Taps {
  Index count;
  std::int32_t* places;  // always within the plane
  T* inside;             // all bits are set, or none where the tap reads zero instead
  T *weights, *slopes;   // the second may be null, or has such a vector for each coordinate
};

// Contiguous points. `squares` may be null, or has each one's squared distance from some centre.
template <class T>
struct Points {
  const T *data, *squares;
  Index count, width;
};

// The elements that are normalised together: `runs` of `length`, `stride` apart.
template <class T>
struct NormSet {
  Index runs, length, stride;
  const T *weight, *bias;  // each may be null
  bool per_element;        // or else run r has entry r * step of both
  Index step;
  bool centres;
  T eps;
};

// The mean is in two parts: the second is what rounding the first left behind.
template <class T>
struct Moments {
  T mean, correction, variance;
};

// How one channel is normalised by statistics that are not its own.
template <class T>
struct GivenNorm {
  T mean, scale, weight, bias;
};

// `gates` comes with the product of the last output, and leaves with the four rows that the
// backward step reads. `before` is the last cell of an LSTM, or the last output of a GRU.
template <class T>
struct CellStep {
  Index width;
  const T *seen, *before;
  T *gates, *output, *cell;
};

// `of_output` and `of_cell` come as this step's gradients, and leave as those of the step before,
// less the product. Except in a GRU, `of_recalled` stands for `of_seen` too.
template <class T>
struct CellStepBack {
  Index width;
  const T *gates, *before, *cell;
  T *of_output, *of_cell, *of_seen, *of_recalled;
};

template <class T>
struct Cell {
  void (*forward)(const CellStep<T>&);
  void (*backward)(const CellStepBack<T>&);
};

// `count` indices into a table of contiguous rows. The rows of the first `fetchable` indices, which
// may include those of later bags, are worth fetching early.
template <class T>
struct Bag {
  const T* table;
  Index width;
  const std::int64_t* indices;
  Index count, fetchable, skipped;
};

struct SgdStep {
  double lr, momentum, dampening, weight_decay;
  bool nesterov;
};

struct AdamStep {
  double lr, beta1, beta2, eps, weight_decay;
  bool decoupled;  // the decay shrinks the weight, and is not added to the gradient
  double first_correction, second_correction;  // 1 - beta ** step
};

struct AdagradStep {
  double lr, eps, weight_decay;
};

struct RmspropStep {
  double lr, alpha, eps, momentum, weight_decay;
};

// Each is described where it is defined, in the header that the comments name.
template <class T>
struct Loops {
  // elementwise.h
  const Elementwise<T>* elementwise;  // ends with a null name; the same order in every table
  void (*dropout)(const Dropout&, Index first, const T* x, T* out, Index count);

  // move.h
  void (*add_into)(T* total, const T* term, Index count);
  void (*copy)(Matrix<T> from, Index rows, Index columns, Rows<T> to);
  void (*from_truth)(const std::uint8_t* x, T* out, Index count);
  void (*to_truth)(const T* x, std::uint8_t* out, Index count);

  // reduce.h
  Reduction<T> sum, max, min, sum_sizes, sum_squares;
  double (*sum_of_squares)(const T* x, Index count);

  // elimination.h
  void (*eliminate)(T* row, Index width, Matrix<T> factors, Matrix<T> others, Index count,
                    T divisor);

  // window.h
  void (*correlate)(const T* x, const Index* offsets, const T* weights, Index taps, T start, T* out,
                    Index count);
  T (*plane_dot)(Matrix<T> x, const T* y, Index rows, Index columns);
  void (*pool)(const Pool<T>&, T* best, std::int32_t* places);
  void (*largest)(Matrix<T> x, Index taps, Index gap, Index rows, Index columns, Rows<T> out);

  // blend.h
  void (*blend)(const Sparse<T>&, Index begin, Index end, Matrix<T> x, Index width, Rows<T> out);

  // sampling.h
  void (*locate)(const Sampling&, const T* points, Index count, const Taps<T>&);
  void (*read_taps)(const Taps<T>&, const T* plane, T* out, Index count);
  void (*spread_taps)(const Taps<T>&, const T* grad, T* plane, Index count);
  void (*differentiate_taps)(const Taps<T>&, int rank, const T* grad, const T* plane, T* of_points,
                             Index count);

  // distance.h
  void (*distances)(const Points<T>& one, const Points<T>& others, T p, T* out);
  T (*distances_backward)(const Points<T>& one, const Points<T>& others, T p, const T* grad,
                          const T* distances, T* weights, T* out);

  // ctc.h
  void (*ctc_step)(const T* here, const T* skips, T* out, Index count);

  // softmax.h
  void (*softmax)(const T* x, T* out, Index count);
  void (*log_softmax)(const T* x, T* out, Index count);
  void (*softmax_backward)(const T* grad, const T* y, T* out, Index count);
  void (*log_softmax_backward)(const T* grad, const T* y, T* out, Index count);
  T (*cross_entropy)(const T* x, Index count, Index label, T smoothing);
  void (*cross_entropy_backward)(const T* x, Index count, Index label, T smoothing, T scale,
                                 T* out);

  // norm.h
  Moments<T> (*moments)(const NormSet<T>&, const T* x);
  void (*normalise)(const NormSet<T>&, Moments<T>, const T* x, T* out);
  void (*normalise_backward)(const NormSet<T>&, Moments<T>, const T* grad, const T* x, T* of_x,
                             T* of_weight, T* of_bias);
  void (*normalise_given)(const GivenNorm<T>*, Index channels, Index length, const T* x, T* out);

  // recurrent.h
  Cell<T> lstm, gru, tanh_rnn, relu_rnn;

  // bags.h
  void (*bag_sum)(const Bag<T>&, const T* scales, T* out);
  void (*bag_max)(const Bag<T>&, T* out, std::int64_t* places);

  // optimizers.h
  void (*sgd)(T* weight, const T* grad, T* velocity, Index count, const SgdStep&);
  void (*adam)(T* weight, const T* grad, T* first, T* second, T* most, Index count,
               const AdamStep&);
  void (*rmsprop)(T* weight, const T* grad, T* squares, T* mean, T* velocity, Index count,
                  const RmspropStep&);
  void (*adagrad)(T* weight, const T* grad, T* squares, Index count, const AdagradStep&);
};

struct Table {
  Loops<float> f32;
  Loops<double> f64;
};

}  // namespace sg
