// Rotary positions: each pair of features turns by its frequency times the row's position.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

template <class T, int Step>
void turn(const T* __restrict x, const T* __restrict cosines, const T* __restrict sines,
          T* __restrict out, Index pairs) {
  const Index partner = Step == 1 ? pairs : 1;
  for (Index i = 0; i < pairs; ++i) {
    const T first = x[i * Step], second = x[i * Step + partner];
    out[i * Step] = first * cosines[i] - second * sines[i];
    out[i * Step + partner] = second * cosines[i] + first * sines[i];
  }
}

// For each position, a row of cosines and then a row of sines.
template <class T>
Array turns_of(const Array& positions, const T* frequencies, Index pairs, DType dtype) {
  static const int cos = elementwise_function("cos", 1), sin = elementwise_function("sin", 1);
  const Array table = Array::empty({positions.count(), 2 * pairs}, dtype);
  parallel_ranges(positions.count(), 16 * pairs, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      T *const cosines = table.data<T>() + 2 * pairs * row, *const angles = cosines + pairs;
      const T position = positions.data<std::int64_t>()[row];
      for (Index i = 0; i < pairs; ++i) angles[i] = position * frequencies[i];
      loops<T>().elementwise[cos].loop({angles}, {angles}, {angles}, 0, cosines, pairs);
      loops<T>().elementwise[sin].loop({angles}, {angles}, {angles}, 0, angles, pairs);
    }
  });
  return table;
}

}  // namespace

Result rotary(const Array& given, const Array& positions, const Optional& frequencies, double base,
              bool interleaved, bool inverse) {
  const Index pairs = given.size(-1) / 2;
  require(given.rank() >= 2 && given.size(-1) == 2 * pairs && positions.rank() < given.rank() &&
              (!frequencies || frequencies->shape() == Dims{pairs}),
          "rotary: bad shapes");
  for (int axis = -positions.rank(); axis < 0; ++axis) {
    require(positions.size(axis) == 1 || positions.size(axis) == given.size(axis - 1),
            "rotary: bad shapes");
  }
  if (!given.count() || positions.dtype() != DType::I64) return std::nullopt;
  return with_float_type(common_dtype(given, frequencies), [&]<class T>(T) {
    const Array x = given.stride(-1) == 1 ? given : contiguous(given);
    const Array out = result_for_heads(x.shape(), x), dense = contiguous(positions);
    Scratch scratch;
    T* const rates = scratch.take<T>(pairs);
    for (Index i = 0; i < pairs; ++i) {
      const T rate = frequencies ? frequencies->data<T>()[i * frequencies->stride(0)]
                                 : T(std::pow(base, -double(i) / pairs));
      rates[i] = inverse ? -rate : rate;
    }
    Dims shape = dense.shape();
    shape.push(2 * pairs);
    const Array table = turns_of(dense, rates, pairs, x.dtype()).reshaped(shape);

    const Dims batch(x.shape().data(), x.rank() - 2);
    const Index length = x.size(-2);
    parallel_ranges(batch.product() * length, 2 * pairs, [&](Index begin, Index end) {
      for (Index head = begin / length; head * length < end; ++head) {
        const Matrix<T> from = x.matrix<T>(batch, head), to = out.matrix<T>(batch, head),
                        turns = table.matrix<T>(batch, head);
        const Index first = head * length;
        for (Index i = std::max(begin - first, Index(0)); i < std::min(end - first, length); ++i) {
          const T* const cosines = turns.from(i, 0).data;
          (interleaved ? turn<T, 2> : turn<T, 1>)(from.from(i, 0).data, cosines, cosines + pairs,
                                                  const_cast<T*>(to.from(i, 0).data), pairs);
        }
      }
    });
    return out;
  });
}

}  // namespace sg
