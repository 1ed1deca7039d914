// Copies that change the layout or the type.
#pragma once

#include "simd/vec.h"

namespace sg::SG_ISA {

// Shuffles are cheap within 16 bytes, and loads can fill each 16 of a vector from another row. So
// a block of kLanes rows and kGroup columns is transposed within groups of that size.
template <class T>
struct Transposer {
  static constexpr int kGroup = 16 / sizeof(T);

  static SG_INLINE void block(const T* from, Index stride, Rows<T> to) {
    Vec<T> v[kGroup];
#pragma GCC unroll 4
    for (int i = 0; i < kGroup; ++i) v[i] = groups(from + i * stride, kGroup * stride);
#pragma GCC unroll 2
    for (int round = 1; round < kGroup; round *= 2) {
      Vec<T> zipped[kGroup];
#pragma GCC unroll 2
      for (int i = 0; i < kGroup / 2; ++i) {
        zipped[2 * i] = pick<Zip<0>>(v[i], v[i + kGroup / 2]);
        zipped[2 * i + 1] = pick<Zip<1>>(v[i], v[i + kGroup / 2]);
      }
#pragma GCC unroll 4
      for (int i = 0; i < kGroup; ++i) v[i] = zipped[i];
    }
#pragma GCC unroll 4
    for (int i = 0; i < kGroup; ++i) store<T>(to.from(i, 0).data, v[i]);
  }

 private:
  // Interleaves one half of each group.
  template <int Half>
  struct Zip {
    static constexpr int source(int lane, int lanes) {
      return lane / kGroup * kGroup + Half * kGroup / 2 + lane % kGroup / 2 + lane % 2 * lanes;
    }
  };

  static SG_INLINE Vec<T> groups(const T* from, Index stride) {
#if defined(__AVX2__)
    const auto group = [=](int i) { return _mm_loadu_ps((const float*)(from + i * stride)); };
    const __m256 low = _mm256_set_m128(group(1), group(0));
#if defined(__AVX512F__)
    const __m256 high = _mm256_set_m128(group(3), group(2));
    return (Vec<T>)_mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#else
    return (Vec<T>)low;
#endif
#else
    Vec<T> v;
    for (int i = 0; i < kLanes<T>; ++i) v[i] = from[i / kGroup * stride + i % kGroup];
    return v;
#endif
  }
};

// Exchanges the lanes of one vector that have the bit `Bit` with those of another that lack it.
template <int Bit, bool IsSecond>
struct Exchanged {
  static constexpr int source(int lane, int lanes) {
    return (IsSecond ? lane | Bit : lane & ~Bit) + (lane & Bit ? lanes : 0);
  }
};

template <class T, int Bit = 1>
SG_INLINE void transpose_square(Vec<T> (&v)[kLanes<T>]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i & Bit) continue;
    const Vec<T> a = v[i], b = v[i + Bit];
    v[i] = pick<Exchanged<Bit, false>>(a, b);
    v[i + Bit] = pick<Exchanged<Bit, true>>(a, b);
  }
  if constexpr (2 * Bit < kLanes<T>) transpose_square<T, 2 * Bit>(v);
}

// Reads a matrix in squares, with get(row, column, lanes), and gives each column of a square to
// put(column, row, vector, lanes). The lanes beyond the last row are zero.
template <class T, class Get, class Put>
SG_INLINE void transpose(Index rows, Index columns, Get get, Put put) {
  constexpr Index kSide = kLanes<T>;
  const auto square = [=](Index i, Index j, Index height, Index width) SG_INLINED {
    Vec<T> v[kSide];
#pragma GCC unroll 16
    for (int n = 0; n < kSide; ++n) v[n] = n < height ? get(i + n, j, width) : Vec<T>{};
    transpose_square<T>(v);
#pragma GCC unroll 16
    for (int n = 0; n < kSide; ++n) {
      if (n < width) put(j + n, i, v[n], height);
    }
  };
  for (Index i = 0; i < rows; i += kSide) {
    Index j = 0;
    for (; i + kSide <= rows && j + kSide <= columns; j += kSide) square(i, j, kSide, kSide);
    for (; j < columns; j += kSide)
      square(i, j, smaller(kSide, rows - i), smaller(kSide, columns - j));
  }
}

// The even lanes of two vectors that overlap by one element.
struct EveryOther {
  static constexpr int source(int lane, int lanes) { return 2 * lane + (2 * lane >= lanes); }
};

template <class T>
SG_INLINE Vec<T> load_every_other(const T* at, Index lanes) {
  constexpr Index kStep = kLanes<T>;
  const Index span = 2 * lanes - 1;
  return pick<EveryOther>(load(at, span),
                          span > kStep ? load(at + kStep - 1, span - kStep + 1) : Vec<T>{});
}

template <class T>
void copy(Matrix<T> from, Index rows, Index columns, Rows<T> to) {
  constexpr Index kStep = kLanes<T>, kGroup = Transposer<T>::kGroup;
  if (columns == 0) return;
  const Index step = from.column_stride;
  const auto each_row = [=](auto read) {
    for (Index i = 0; i < rows; ++i) {
      const T* const row = from.from(i, 0).data;
      cover<T>(columns, [=](Index j, Index lanes) {
        store<T>(to.from(i, j).data, read(row + j * step, lanes), lanes);
      });
    }
  };

  if (step == 1) {
    each_row([](const T* at, Index lanes) { return load(at, lanes); });
  } else if (step == 0) {
    for (Index i = 0; i < rows; ++i) {
      Vec<T> same;  // with no arithmetic, since the bits may be an integer's
      for (int lane = 0; lane < kStep; ++lane) same[lane] = *from.from(i, 0).data;
      cover<T>(columns, [=](Index j, Index lanes) { store<T>(to.from(i, j).data, same, lanes); });
    }
  } else if (from.row_stride == 1 && rows >= kGroup && columns >= kStep) {
    for (Index row = 0; row < rows; row += kGroup) {
      cover<T>(columns, [=, i = smaller(row, rows - kGroup)](Index j, Index) SG_INLINED {
        Transposer<T>::block(from.from(i, j).data, step, to.from(i, j));
      });
    }
  } else if (step == 2) {
    each_row([](const T* at, Index lanes) SG_INLINED { return load_every_other(at, lanes); });
  } else {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) *to.from(i, j).data = *from.from(i, j).data;
    }
  }
}

template <class T>
void add_into(T* total, const T* term, Index count) {
  each_vector<T>(count, [=](Index i, Index lanes) {
    store<T>(total + i, load(total + i, lanes) + load(term + i, lanes), lanes);
  });
}

// The compiler vectorises these two.
template <class T>
void from_truth(const std::uint8_t* __restrict x, T* __restrict out, Index count) {
  for (Index i = 0; i < count; ++i) out[i] = x[i] != 0;
}

template <class T>
void to_truth(const T* __restrict x, std::uint8_t* __restrict out, Index count) {
  for (Index i = 0; i < count; ++i) out[i] = x[i] != 0;
}

}  // namespace sg::SG_ISA
