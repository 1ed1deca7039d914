// What each instruction set provides: serial loops over plain pointers.
// Shapes, strides, allocation and threads are the business of `kernels/`.
#pragma once

#include <cstdint>

namespace sg {

using Index = std::intptr_t;

// out[i] = f(a[i], b[i], constant). A loop with one input ignores `b`; `out` may be `a`.
template <class T>
struct Elementwise {
  const char* name;
  int inputs;
  void (*loop)(const T* a, const T* b, T constant, T* out, Index count);
};

template <class T>
struct Reduction {
  T (*run)(const T* x, Index count);
  // out[j] reduces x[i * stride + j] over i.
  void (*columns)(const T* x, Index rows, Index stride, T* out, Index count);
};

template <class T>
struct Matrix {
  const T* data;
  Index row_stride, column_stride;

  // Always inlined, so that no copy compiled for one instruction set serves another.
  __attribute__((always_inline)) Matrix from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// c = a @ b + bias, for a (m, k), b (k, n) and an optional bias: one row, or with a
// `bias_stride`, a matrix, which may be `c` itself.
template <class T>
struct Product {
  Index m, n, k;
  Matrix<T> a, b;
  const T* bias;
  T* c;
  Index c_stride;
  Index bias_stride = 0;
};

// Room for the packed copies that a product makes of its operands.
constexpr Index kProductScratchBytes = 320 * 1024;

struct SgdStep {
  double lr, momentum, dampening, weight_decay;
  bool nesterov;
};

struct AdamStep {
  double lr, beta1, beta2, eps, weight_decay;
  bool decoupled;  // the decay shrinks the weight, and is not added to the gradient
  double first_correction, second_correction;  // 1 - beta ** step
};

template <class T>
struct Loops {
  const Elementwise<T>* elementwise;  // ends with a null name; the same order in every table
  Reduction<T> sum, max, min;

  Index tile_rows, tile_columns;
  void (*product)(const Product<T>&, T* scratch);

  void (*softmax)(const T* x, T* out, Index count);
  void (*log_softmax)(const T* x, T* out, Index count);
  T (*cross_entropy)(const T* x, Index count, Index label, T smoothing);
  void (*cross_entropy_backward)(const T* x, Index count, Index label, T smoothing, T scale,
                                 T* out);

  void (*sgd)(T* weight, const T* grad, T* velocity, Index count, const SgdStep&);
  void (*adam)(T* weight, const T* grad, T* first, T* second, Index count, const AdamStep&);
};

struct Table {
  Loops<float> f32;
  Loops<double> f64;
};

}  // namespace sg
