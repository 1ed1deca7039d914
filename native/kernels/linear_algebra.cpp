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
  if (std::max(size, columns) <= SmallFactoriser<T>::kMaxSize) {
    parallel_ranges(count, cost, [&](Index i, Index end) { run(SmallFactoriser<T>(), i, end); });
  } else if (count >= thread_count()) {
    parallel_ranges(count, cost, [&](Index i, Index end) { run(Factoriser<T>(1), i, end); });
  } else {
    run(Factoriser<T>(thread_count()), 0, count);
  }
  return succeeds;
}

bool is_square(const Array& a) {
  return a.rank() >= 2 && a.size(-1) == a.size(-2) && a.count() > 0 &&
         a.size(-1) <= std::numeric_limits<std::int32_t>::max();
}

Dims batch_of(const Array& a) { return {a.shape().data(), a.rank() - 2}; }

Dims with_matrix(Dims batch, Index rows, Index columns) {
  batch.push(rows);
  batch.push(columns);
  return batch;
}

template <class T>
Rows<T> rows_of(const Array& out, Index i) {
  return {out.data<T>() + i * out.size(-2) * out.size(-1), out.size(-1)};
}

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

// Calls solve(factoriser, batch, i, x) for each system, with the place `x` of its solution.
template <class Solve>
Result each_system(const Array& a, const Array& b, const Solve& solve) {
  if (!is_square(a) || b.rank() < 2 || b.size(-2) != a.size(-1) || b.count() == 0) return {};
  const Index size = a.size(-1), columns = b.size(-1);
  const Dims batch = broadcast(a, b, 2);
  const auto run = [&]<class T>(T) -> Result {
    const Array out = Array::result(with_matrix(batch, size, columns), a.dtype());
    const auto work = [&](const auto& factoriser, Index i) {
      return solve(factoriser, batch, i, rows_of<T>(out, i));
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
    const auto work = [&](const auto& factoriser, Index i) {
      const Matrix<T> given = a.matrix<T>(batch, i);
      const Rows<T> lower = rows_of<T>(out, i);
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
  return each_system(
      a, b, [&]<class T>(const auto& factoriser, const Dims& batch, Index i, Rows<T> x) {
        const Triangle<T> triangle{a.matrix<T>(batch, i), a.size(-1), lower, unit};
        factoriser.by_strips(b.matrix<T>(batch, i), triangle.size, b.size(-1), x,
                             [&](Rows<T> strip, Index, Index width) {
                               factoriser.substitute(triangle, strip, width);
                             });
        // Whatever is wrong off the diagonal shows in every column of the solution.
        for (Index j = 0; j < triangle.size; ++j) {
          if (!std::isfinite(*x.from(j, 0).data) || !std::isfinite(triangle.divisor(j)))
            return false;
        }
        return true;
      });
}

Results lu(const Array& a) {
  if (!is_square(a)) return {};
  const Index size = a.size(-1);
  const Dims batch = batch_of(a);
  const auto run = [&]<class T>(T) -> Results {
    const Array out = Array::result(a.shape(), a.dtype());
    const Array pivots = Array::result(with_matrix(batch, 1, size), DType::I32);
    const auto work = [&](const auto& factoriser, Index i) {
      const Rows<T> factors = rows_of<T>(out, i);
      factoriser.lu(a.matrix<T>(batch, i), size, factors, pivots.data<std::int32_t>() + i * size);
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
  if (!are_factors(lu, pivots)) return {};
  const Index size = lu.size(-1);
  return each_system(
      lu, b, [&]<class T>(const auto& factoriser, const Dims& batch, Index i, Rows<T> out) {
        const Matrix<T> factors = lu.matrix<T>(batch, i);
        const Triangle<T> lower{factors, size, true, true}, upper{factors, size, false, false};
        const std::int32_t* const other = pivots.matrix<std::int32_t>(batch, i).data;
        factoriser.by_strips(
            b.matrix<T>(batch, i), size, b.size(-1), out, [&](Rows<T> x, Index, Index width) {
              for (Index j = 0; !transposes && j < size; ++j)
                factoriser.exchange(x, j, other[j], width);
              factoriser.substitute(transposes ? upper.transposed() : lower, x, width);
              factoriser.substitute(transposes ? lower.transposed() : upper, x, width);
              for (Index j = size - 1; transposes && j >= 0; --j)
                factoriser.exchange(x, j, other[j], width);
            });
        return true;
      });
}

// It solves for the identity with its rows as they are, so that the first solve can skip the zeros
// above the diagonal. The exchanges then fall to the columns of the result.
Result inv(Ignored, const Array& lu, const Array& pivots, Ignored, Ignored) {
  if (!are_factors(lu, pivots)) return {};
  const Index size = lu.size(-1);
  return each_system(
      lu, lu, [&]<class T>(const auto& factoriser, const Dims& batch, Index i, Rows<T> out) {
        const Matrix<T> factors = lu.matrix<T>(batch, i);
        const Triangle<T> lower{factors, size, true, true}, upper{factors, size, false, false};
        factoriser.by_strips({}, size, size, out, [&](Rows<T> x, Index left, Index width) {
          for (Index j = 0; j < width; ++j) *x.from(left + j, j).data = 1;
          factoriser.substitute(lower, x, width, left);
          factoriser.substitute(upper, x, width);
        });
        const std::int32_t* const other = pivots.matrix<std::int32_t>(batch, i).data;
        for (Index row = 0; row < size; ++row) {
          T* const x = out.from(row, 0).data;
          for (Index j = size - 1; j >= 0; --j) std::swap(x[j], x[other[j]]);
        }
        return true;
      });
}

Results slogdet(Ignored, const Array& lu, const Array& pivots) {
  if (!are_factors(lu, pivots)) return {};
  const Dims batch = batch_of(lu);
  return with_float_type(lu.dtype(), [&]<class T>(T) {
    const Array logarithms = Array::result(batch, lu.dtype());
    const Array signs = Array::result(batch, lu.dtype());
    for (Index i = 0; i < batch.product(); ++i) {
      const Matrix<T> factors = lu.matrix<T>(batch, i);
      const std::int32_t* const other = pivots.matrix<std::int32_t>(batch, i).data;
      double total = 0, product = 1;  // a logarithm is slow, so one serves many pivots
      bool is_negative = false;
      for (Index j = 0; j < lu.size(-1); ++j) {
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
