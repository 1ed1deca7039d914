// The distances between all pairs of points.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// A set of points for each of a batch.
template <class T>
struct Sets {
  Index count, width;
  Array points;
  Optional centred, squares;

  Sets(const Array& x, const Dims& batch) : count(x.size(-2)), width(x.size(-1)) {
    const Dims shape = with_matrix(batch, count, width);
    points = x.shape() == shape ? contiguous(x) : Array::empty(shape, x.dtype());
    if (x.shape() != shape) copy_into(points, x);
  }

  Index rows() const { return points.count() / width; }

  // Each set's mean, or zero where that is not finite.
  std::vector<T> means() const {
    std::vector<T> found(rows() / count * width);
    parallel_ranges(rows() / count, count * width, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        loops<T>().sum.columns(from(i * count, 0).data, count, width, &found[i * width], width);
    });
    for (T& x : found) x = std::isfinite(x) ? x / count : 0;
    return found;
  }

  // Moving both sets changes no distance, and near the origin their products lose fewest digits.
  void centre(const std::vector<T>& centres) {
    centred = points.empty_like(), squares = Array::empty({rows()}, points.dtype());
    const auto dot = loops<T>().plane_dot;
    parallel_ranges(rows(), 2 * width + 16, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const T *const point = from(i, 0).data, *const centre = &centres[i / count * width];
        T* const moved = centred->data<T>() + i * width;
        for (Index k = 0; k < width; ++k) moved[k] = point[k] - centre[k];
        squares->data<T>()[i] = dot({moved, 0, 1}, moved, 1, width);
      }
    });
  }

  Points<T> from(Index row, Index length) const {
    const T* const own = squares ? squares->data<T>() + row : nullptr;
    return {points.data<T>() + row * width, own, length, width};
  }
};

// Whether there are enough pairs to repay centring the points. If so, it centres them.
template <class T>
bool takes_products(Sets<T>& a, Sets<T>& b, double p) {
  if (p != 2 || std::min(a.count, b.count) < 8) return false;
  const std::vector<T> centres = b.means();
  a.centre(centres), b.centre(centres);
  return true;
}

// Calls task(i, point, others) for each point of `a`, with the set of `b` that it meets.
template <class T, class Task>
void each_point(const Sets<T>& a, const Sets<T>& b, const Task& task) {
  const Index cost = b.count * (b.squares ? 4 : b.width + 8);
  parallel_ranges(a.rows(), cost, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      task(i, a.from(i, 1), b.from(i / a.count * b.count, b.count));
  });
}

bool has_pairs(const Array& x1, const Array& x2) {
  require(x1.rank() >= 2 && x2.rank() >= 2 && x1.size(-1) == x2.size(-1), "cdist: bad shapes");
  return x1.count() && x2.count();
}

}  // namespace

Result cdist(const Array& x1, const Array& x2, double p) {
  if (!has_pairs(x1, x2)) return std::nullopt;
  return with_float_type(common_dtype(x1, x2), [&]<class T>(T) {
    const Dims batch = broadcast(x1, x2, 2);
    Sets<T> a(x1, batch), b(x2, batch);
    const Array out = takes_products(a, b, p)
                          ? *matmul(Precision::kFull, *a.centred, b.centred->swapped(-2, -1))
                          : Array::result(with_matrix(batch, a.count, b.count), x1.dtype());
    const auto row = loops<T>().distances;
    each_point(a, b, [&](Index i, const Points<T>& point, const Points<T>& others) {
      row(point, others, p, out.data<T>() + i * b.count);
    });
    return out;
  });
}

Result cdist_backward(const Array& grad, const Array& x1, const Array& x2, const Array& distances,
                      double p) {
  if (!has_pairs(x1, x2)) return std::nullopt;
  const Dims batch = broadcast(x1, x2, 2), pairs = with_matrix(batch, x1.size(-2), x2.size(-2));
  require(grad.shape() == pairs && distances.shape() == pairs, "cdist_backward: bad shapes");
  return with_float_type(common_dtype(grad, x1, x2, distances), [&]<class T>(T) {
    Sets<T> a(x1, batch), b(x2, batch);
    const bool by_products = takes_products(a, b, p);
    const Array g = contiguous(grad), d = contiguous(distances);
    const Array direct = (by_products ? Array::empty : Array::result)(a.points.shape(), g.dtype()),
                weights = Array::empty(by_products ? pairs : Dims{}, g.dtype());
    const auto row = loops<T>().distances_backward;
    each_point(a, b, [&](Index i, const Points<T>& point, const Points<T>& others) {
      const Index at = i * b.count;
      T* const to = direct.data<T>() + i * a.width;
      const T total = row(point, others, p, g.data<T>() + at, d.data<T>() + at,
                          by_products ? weights.data<T>() + at : nullptr, to);
      if (!by_products) return;
      const T* const own = a.centred->template data<T>() + i * a.width;
      for (Index k = 0; k < a.width; ++k) to[k] += total * own[k];
    });
    if (!by_products) return direct;

    const Array out = *matmul(Precision::kFull, weights, *b.centred);
    parallel_ranges(out.count(), 1, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) out.data<T>()[i] = direct.data<T>()[i] - out.data<T>()[i];
    });
    return out;
  });
}

}  // namespace sg
