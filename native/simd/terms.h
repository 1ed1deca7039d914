// What one lane of a product's operand holds: a word. As a rule that is one number, and so one term
// of a sum. With SG_BF16 it is two neighbouring terms, each rounded to `bf16`, and one instruction
// adds both of their products to an `f32`. A word is only ever moved, so it keeps the type `float`.
#pragma once

#include "simd/narrow.h"

namespace sg::SG_ISA {

#if !defined(SG_BF16)

constexpr Index kTerms = 1;

template <class V>
SG_INLINE V add_products(V sum, V a, V b) {
  return sum + a * b;
}

template <class T>
SG_INLINE Vec<T> splat_word(const T* word) {
  return splat(*word);
}

// The words whose terms are term(0), term(1) and so on.
template <class Term>
SG_INLINE auto words_across(Term term) {
  return term(0);
}

// The words of the next `count` numbers, of which any beyond a vector of words are left alone.
template <class S>
SG_INLINE auto words_along(const S* terms, Index count) {
  return load(terms, count);
}

template <class T>
SG_INLINE Vec<T> finite_terms(Vec<T> words) {
  return words * T(0) == T(0) ? words : Vec<T>{};
}

#else

constexpr Index kTerms = 2;
using Words = Vec<float>;
using WordBits = Like<std::uint32_t, float>;
using Halves = Vec<std::uint16_t>;

#if defined(__AVX512BF16__)

SG_INLINE Words add_products(Words sum, Words a, Words b) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

// The lanes of `a`, and then those of `b`.
SG_INLINE Halves rounded(Words a, Words b) { return (Halves)_mm512_cvtne2ps_pbh(b, a); }

#else  // The same in software, so that any CPU can test what is built on them.

SG_INLINE Words add_products(Words sum, Words a, Words b) {
  const auto low = [](Words x) { return (Words)((WordBits)x << 16); };
  const auto high = [](Words x) { return (Words)((WordBits)x >> 16 << 16); };
  return sum + high(a) * high(b) + low(a) * low(b);
}

SG_INLINE Halves rounded(Words a, Words b) {
  Halves halves;
  for (int i = 0; i < 2 * kLanes<float>; ++i) {
    const Words x = i < kLanes<float> ? a : b;
    const int lane = i % kLanes<float>;
    const std::uint32_t bits = ((WordBits)x)[lane], to_even = 0x7fff + (bits >> 16 & 1);
    halves[i] = x[lane] != x[lane] ? 0x7fc0 : (bits + to_even) >> 16;
  }
  return halves;
}

#endif

struct Interleaved {
  static constexpr int source(int lane, int lanes) { return lane / 2 + lane % 2 * lanes / 2; }
};

SG_INLINE Words splat_word(const float* word) {
  std::uint32_t bits;
  std::memcpy(&bits, word, sizeof bits);
  return (Words)(WordBits{} + bits);
}

template <class Term>
SG_INLINE Words words_across(Term term) {
  const Halves halves = rounded(term(0), term(1));
  return (Words)pick<Interleaved>(halves, halves);
}

template <class S>
SG_INLINE Words words_along(const S* terms, Index count) {
  constexpr Index kStep = kLanes<float>;
  if (std::is_same_v<S, Bf16> && count >= 2 * kStep) {  // they are words already
    Words words;
    std::memcpy(&words, terms, sizeof words);
    return words;
  }
  return (Words)rounded(load(terms, count),
                        count > kStep ? load(terms + kStep, count - kStep) : Words{});
}

template <class T>
SG_INLINE Words finite_terms(Words words) {
  constexpr std::uint16_t kExponent = 0x7f80;
  return (Words)(((Halves)words & kExponent) == kExponent ? Halves{} : (Halves)words);
}

#endif

// How many words hold this many terms. The last is filled up with zero.
SG_INLINE Index words_of(Index terms) { return (terms + kTerms - 1) / kTerms; }

// Row `word` of the words of a matrix with `depth` rows, from the column `j`.
template <class T, class S>
SG_INLINE Vec<T> words_of_rows(Matrix<S> x, Index depth, Index word, Index j, Index lanes) {
  return words_across([=](Index term) SG_INLINED {
    const Index k = word * kTerms + term;
    return term && k >= depth ? Vec<T>{} : load_spaced(x.from(k, j).data, x.column_stride, lanes);
  });
}

// Makes words of rows that are terms of the same sums. `out` may be `x` itself.
template <class T>
void pair_rows(Matrix<T> x, Index rows, Index columns, Rows<T> out) {
  if (kTerms == 1 && x.data == out.data) return;
  for (Index word = 0; word < words_of(rows); ++word) {
    each_vector<T>(columns, [=](Index j, Index lanes) SG_INLINED {
      store<T>(out.from(word, j).data, words_of_rows<T>(x, rows, word, j, lanes), lanes);
    });
  }
}

// Makes words, in place, of neighbours that are terms of the same sums.
template <class T>
void pair_neighbours(T* x, Index count) {
  if (kTerms == 1) return;
  each_vector<T>(words_of(count), [=](Index word, Index lanes) SG_INLINED {
    store<T>(x + word, words_along(x + word * kTerms, count - word * kTerms), lanes);
  });
}

}  // namespace sg::SG_ISA
