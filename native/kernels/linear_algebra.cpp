// Solves and factorisations of batches of matrices. NumPy's LAPACK would compute f32 in f64, on
// threads of its own, and it has no triangular solve and keeps no LU factors for a backward pass.
#include <atomic>
#include <limits>

#include "kernels/factorisation.h"
#include "kernels/small_factorisation.h"

namespace sg {
namespace {

// A pivot that is smaller than this, beside what it came from, may be nothing but rounding.
template <class T>
constexpr T kRounding = 8 * std::numeric_limits<T>::epsilon();

// Whether work(factoriser, i) succeeds for each of `count` matrices. The threads share out the
// matrices if there are enough, and otherwise the work on each.
template <class T, class Work>
bool each_matrix(Index count, Index size, Index columns, const Work& work) {
  std::atomic<bool> succeeds = true;
  const auto run = [&](const auto& factoriser, Index begin, Index end) {
    for (Index i = begin; i < end && succeeds; ++i) {
      if (!work(factoriser, i)) succeeds = false;
    }
  };
  const Index cost = size * (size * columns / 24 + size + 64);
  const auto share_out = [&](const auto& factoriser) {
    parallel_ranges(count, cost, [&](Index begin, Index end) { run(factoriser, begin, end); });
  };
  if (size > SmallFactoriser<T>::kMaxRows || columns > SmallFactoriser<T>::kMaxColumns) {
    if (count >= thread_count()) share_out(Factoriser<T>(1));
    else run(Factoriser<T>(thread_count()), 0, count);
    return succeeds;
  }
  switch (size) {
    case 2: share_out(SmallFactoriser<T, 2>()); break;
    case 3: share_out(SmallFactoriser<T, 3>()); break;
    case 4: share_out(SmallFactoriser<T, 4>()); break;
    default: share_out(SmallFactoriser<T>());
  }
  return succeeds;
}

bool is_square(const Array& a) {
  return a.rank() >= 2 && a.size(-1) == a.size(-2) && a.count() > 0 &&
         a.size(-1) <= std::numeric_limits<std::int32_t>::max();
}

Dims batch_of(const Array& a) { return {a.shape().data(), a.rank() - 2}; }

// The matrices of an array, by their place in a batch. `Array::matrix` divides to find one, which
// takes as long as the smallest do to solve, so it serves only where they are not evenly spaced.
template <class T>
class Matrices {
 public:
  Matrices(const Array& a, const Dims& batch) : a_(a), batch_(batch), first_(a.matrix<T>()) {
    Index inner = 1;
    for (int axis = batch.rank() - 1; axis >= 0; inner *= batch[axis--]) {
      const Index stride = a.stride(axis - batch.rank() - 2);
      if (inner == 1) step_ = stride;
      is_even_ &= batch[axis] == 1 || stride == step_ * inner;
    }
  }

  Matrix<T> operator[](Index i) const {
    if (!is_even_) return a_.matrix<T>(batch_, i);
    return {first_.data + i * step_, first_.row_stride, first_.column_stride};
  }

 private:
  const Array& a_;
  const Dims batch_;
  const Matrix<T> first_;
  Index step_ = 0;
  bool is_even_ = true;
};

// Whether these are what `lu` gave. Its reference gives negative pivots.
bool are_factors(const Array& lu, const Array& pivots) {
  const Index size = lu.size(-1);
  if (!is_square(lu) || pivots.dtype() != DType::I32 ||
      !(pivots.shape() == with_matrix(batch_of(lu), 1, size)) ||
      (size > 1 && pivots.stride(-1) != 1)) {
    return false;
  }
  const Array all = contiguous(pivots);
  return std::all_of(all.data<std::int32_t>(), all.data<std::int32_t>() + all.count(),
                     [=](std::int32_t row) { return row >= 0 && row < size; });
}

// Calls solve(factoriser, i, a, b, x) for each system, with the place `x` of its solution.
template <class Solve>
Result each_system(const Array& a, const Array& b, const Solve& solve) {
  if (!is_square(a) || b.rank() < 2 || b.size(-2) != a.size(-1) || b.count() == 0) return {};
  const Index size = a.size(-1), columns = b.size(-1);
  const Dims batch = broadcast(a, b, 2);
  const auto run = [&]<class T>(T) -> Result {
    const Array out = Array::result(with_matrix(batch, size, columns), a.dtype());
    const Matrices<T> left(a, batch), right(b, batch);
    const auto work = [&](const auto& factoriser, Index i) {
      return solve(factoriser, i, left[i], right[i],
                   Rows<T>{out.data<T>() + i * size * columns, columns});
    };
    return each_matrix<T>(batch.product(), size, columns, work) ? Result(out) : std::nullopt;
  };
  return with_float_type(common_dtype(a, b), run).value_or(std::nullopt);
}

}  // namespace

Result cholesky(const Array& a, Ignored) {
  if (!is_square(a)) return {};
  const Index size = a.size(-1);
  const Dims batch = batch_of(a);
  const auto run = [&]<class T>(T) -> Result {
    const Array out = Array::result(a.shape(), a.dtype());
    const Matrices<T> matrices(a, batch);
    const auto work = [&](const auto& factoriser, Index i) {
      const Matrix<T> given = matrices[i];
      const Rows<T> lower{out.data<T>() + i * size * size, size};
      factoriser.cholesky(given, size, lower);
      for (Index j = 0; j < size; ++j) {
        const T pivot = *lower.from(j, j).data;
        if (!(pivot * pivot > kRounding<T> * *given.from(j, j).data)) return false;
      }
      return true;
    };
    return each_matrix<T>(batch.product(), size, size, work) ? Result(out) : std::nullopt;
  };
  return with_float_type(a.dtype(), run).value_or(std::nullopt);
}

Result solve_triangular(const Array& a, const Array& b, Ignored, bool lower, bool unit) {
  const Index size = a.size(-1), columns = b.size(-1);
  const auto work = [&]<class T>(auto& factoriser, Index, Matrix<T> left, Matrix<T> right,
                                 Rows<T> out) {
    const Triangle<T> triangle{left, size, lower, unit};
    factoriser.by_strips(right, size, columns, out, [&](Rows<T> x, Index, Index width) {
      factoriser.substitute(triangle, x, width);
    });
    // Whatever is wrong off the diagonal shows in every column of the solution.
    for (Index j = 0; j < size; ++j) {
      if (!std::isfinite(*out.from(j, 0).data) || !std::isfinite(triangle.divisor(j))) return false;
    }
    return true;
  };
  return each_system(a, b, work);
}

Results lu(const Array& a) {
  if (!is_square(a)) return {};
  const Index size = a.size(-1);
  const Dims batch = batch_of(a);
  const auto run = [&]<class T>(T) -> Results {
    const Array out = Array::result(a.shape(), a.dtype());
    const Array pivots = Array::result(with_matrix(batch, 1, size), DType::I32);
    const Matrices<T> matrices(a, batch);
    const auto work = [&](const auto& factoriser, Index i) {
      const Rows<T> factors{out.data<T>() + i * size * size, size};
      factoriser.lu(matrices[i], size, factors, pivots.data<std::int32_t>() + i * size);
      // A NaN or an infinity anywhere reaches the diagonal.
      T least = std::numeric_limits<T>::infinity(), most = 0;
      for (Index j = 0; j < size; ++j) {
        const T pivot = std::abs(*factors.from(j, j).data);
        if (std::isnan(pivot)) return false;
        least = std::min(least, pivot);
        most = std::max(most, pivot);
      }
      return least > kRounding<T> * most;
    };
    return each_matrix<T>(batch.product(), size, size, work) ? Results({out, pivots})
                                                             : std::nullopt;
  };
  return with_float_type(a.dtype(), run).value_or(std::nullopt);
}

Result solve(Ignored, const Array& b, const Array& lu, const Array& pivots, Ignored,
             bool transposes) {
  if (!are_factors(lu, pivots) || b.rank() < 2) return {};
  const Index size = lu.size(-1), columns = b.size(-1);
  const Matrices<std::int32_t> exchanges(pivots, broadcast(lu, b, 2));
  const auto work = [&]<class T>(auto& factoriser, Index i, Matrix<T> factors, Matrix<T> right,
                                 Rows<T> out) {
    const Triangle<T> lower{factors, size, true, true}, upper{factors, size, false, false};
    const std::int32_t* const other = exchanges[i].data;
    factoriser.by_strips(right, size, columns, out, [&](Rows<T> x, Index, Index width) {
      if (transposes) {
        factoriser.substitute(upper.transposed(), x, width);
        factoriser.substitute(lower.transposed(), x, width);
        for (Index j = size - 1; j >= 0; --j) factoriser.exchange(x, j, other[j], width);
      } else {
        for (Index j = 0; j < size; ++j) factoriser.exchange(x, j, other[j], width);
        factoriser.substitute(lower, x, width);
        factoriser.substitute(upper, x, width);
      }
    });
    return true;
  };
  return each_system(lu, b, work);
}

// It solves for the identity with its rows as they are, so that the first solve can skip the zeros
// above the diagonal. The exchanges then fall to the columns of the result.
Result inv(Ignored, const Array& lu, const Array& pivots, Ignored, Ignored) {
  if (!are_factors(lu, pivots)) return {};
  const Index size = lu.size(-1);
  const Matrices<std::int32_t> exchanges(pivots, batch_of(lu));
  const auto work = [&]<class T>(auto& factoriser, Index i, Matrix<T> factors, Matrix<T>,
                                 Rows<T> out) {
    factoriser.by_strips({}, size, size, out, [&](Rows<T> x, Index left, Index width) {
      for (Index j = 0; j < width; ++j) *x.from(left + j, j).data = 1;
      factoriser.substitute({factors, size, true, true}, x, width, left);
      factoriser.substitute({factors, size, false, false}, x, width);
    });
    const std::int32_t* const other = exchanges[i].data;
    for (Index row = 0; row < size; ++row) {
      T* const x = out.from(row, 0).data;
      for (Index j = size - 1; j >= 0; --j) std::swap(x[j], x[other[j]]);
    }
    return true;
  };
  return each_system(lu, lu, work);
}

Results slogdet(Ignored, const Array& lu, const Array& pivots) {
  if (!are_factors(lu, pivots)) return {};
  const Dims batch = batch_of(lu);
  return with_float_type(lu.dtype(), [&]<class T>(T) {
    const Array logarithms = Array::result(batch, lu.dtype());
    const Array signs = Array::result(batch, lu.dtype());
    const Matrices<T> matrices(lu, batch);
    const Matrices<std::int32_t> exchanges(pivots, batch);
    for (Index i = 0, count = batch.product(), size = lu.size(-1); i < count; ++i) {
      const Matrix<T> factors = matrices[i];
      const std::int32_t* const other = exchanges[i].data;
      double total = 0, product = 1;  // a logarithm is slow, so one serves many pivots
      bool is_negative = false;
      for (Index j = 0; j < size; ++j) {
        const T pivot = *factors.from(j, j).data;
        const double grown = product * std::abs(pivot);
        const bool is_safe = std::isnormal(grown);
        if (!is_safe) total += std::log(product);
        product = is_safe ? grown : std::abs(pivot);
        is_negative ^= (pivot < 0) != (other[j] != j);
      }
      logarithms.data<T>()[i] = T(total + std::log(product));
      signs.data<T>()[i] = is_negative ? -1 : 1;
    }
    return Arrays{logarithms, signs};
  });
}

}  // namespace sg
