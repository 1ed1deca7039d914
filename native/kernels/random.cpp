// Random draws. Setting the state of NumPy's generator takes longer than a small draw, so the bits
// are made here, and given to the very functions that NumPy's own methods call.
#include <numpy/random/bitgen.h>

#include <array>
#include <atomic>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/kernels.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

using Word = std::uint64_t;

// Philox4x64-10 (Salmon et al., 2011), read in the order in which `numpy.random.Philox` reads it.
class Philox {
 public:
  explicit Philox(const Array& drawn) {
    require(drawn.dtype() == DType::I64 && drawn.count() == 5 && drawn.contiguous(),
            "random: bad state");
    const Word* const words = drawn.data<Word>();
    key_ = {words[2], words[3]};
    place_ = words[4];
  }

  // The four words of the stream from word `4 * index` on.
  std::array<Word, 4> block(Word index) const { return encrypt({index + 1, 0, place_, 0}); }

  bitgen_t interface() {
    const auto word = [](void* self) { return static_cast<Philox*>(self)->word(); };
    const auto half = [](void* self) { return static_cast<Philox*>(self)->half(); };
    const auto real = [](void* self) {
      return (static_cast<Philox*>(self)->word() >> 11) * 0x1p-53;
    };
    return {this, word, half, real, word};
  }

 private:
  Word word() {
    if (words_ % 4 == 0) block_ = block(words_ / 4);
    return block_[words_++ % 4];
  }

  std::uint32_t half() {
    halves_ = has_half_ ? halves_ >> 32 : word();
    has_half_ = !has_half_;
    return std::uint32_t(halves_);
  }

  std::array<Word, 4> encrypt(std::array<Word, 4> x) const {
    for (Word round = 0; round < 10; ++round) {
      const auto a = __uint128_t(0xD2E7470EE14C6C93) * x[0];
      const auto b = __uint128_t(0xCA5A826395121157) * x[2];
      x = {Word(b >> 64) ^ x[1] ^ (key_[0] + round * 0x9E3779B97F4A7C15), Word(b),
           Word(a >> 64) ^ x[3] ^ (key_[1] + round * 0xBB67AE8584CAA73B), Word(a)};
    }
    return x;
  }

  std::array<Word, 2> key_;
  std::array<Word, 4> block_ = {};
  Word place_, words_ = 0, halves_ = 0;
  bool has_half_ = false;
};

template <class T>
void fill_floats(void* function, bitgen_t* bits, const Array& out) {
  reinterpret_cast<void (*)(bitgen_t*, Index, T*)>(function)(bits, out.count(), out.data<T>());
}

template <class T>
void fill_integers(void* function, bitgen_t* bits, const Sizes& bounds, const Array& out) {
  reinterpret_cast<void (*)(bitgen_t*, T, T, Index, bool, T*)>(function)(
      bits, T(bounds[0]), T(bounds[1]) - T(bounds[0]) - 1, out.count(), false, out.data<T>());
}

// A loop of `simd/elementwise.h`, for a function of one array.
auto vector_loop(std::string_view name) {
  const Elementwise<double>* function = loops<double>().elementwise;
  while (function->name != name) ++function;
  return [loop = function->loop](const double* x, double* out, Index count) {
    loop({x}, {x}, {x}, 0, out, count);
  };
}

// 2**24 evenly spaced points of the unit circle. One is the product of a rotation for each byte of
// its number, which takes less time than a sine and a cosine do.
class Circle {
 public:
  struct Point {
    double x, y;
  };

  Circle() {
    for (int place = 0; place < 3; ++place) {
      for (int byte = 0; byte < 256; ++byte) {
        const double steps = place ? byte << 8 * place : byte + 0.5;
        const double angle = steps * (std::numbers::pi * 0x1p-23);
        turns_[place][byte] = {std::cos(angle), std::sin(angle)};
      }
    }
  }

  // From the low 24 bits.
  Point at(Word bits) const {
    const Point near = rotated(turns_[0][bits & 255], turns_[1][bits >> 8 & 255]);
    return rotated(near, turns_[2][bits >> 16 & 255]);
  }

 private:
  static Point rotated(Point a, Point b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }

  Point turns_[3][256];
};

// Each chance picks the class in whose share of the interval from 0 to 1 it lies.
void draw_with_replacement(std::span<double> weights, const double* chances,
                           std::span<Index> drawn) {
  const double largest = *std::max_element(weights.begin(), weights.end());
  double total = 0;
  for (double& x : weights) {
    total += x / largest;
    x = total;
  }
  for (double& x : weights) x /= total;
  for (Index& at : drawn)
    at = std::upper_bound(weights.begin(), weights.end(), *chances++) - weights.begin();
}

// A race of exponential clocks, of which the first to ring are drawn.
void draw_without_replacement(std::span<double> weights, const double* chances,
                              std::span<Index> drawn) {
  for (double& x : weights) {
    x = x > 0 ? std::log(-std::log1p(-*chances)) - std::log(x) : INFINITY;
    ++chances;
  }
  std::vector<Index> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort_copy(order.begin(), order.end(), drawn.begin(), drawn.end(),
                         [&](Index i, Index j) { return weights[i] < weights[j]; });
}

}  // namespace

Result draw(const Array& drawn, Sampler sampler, const Sizes& bounds, const Sizes& shape,
            DType dtype) {
  double count = 1;
  for (Index size : shape) count *= std::max<Index>(size, 1);
  const bool is_integer = dtype == DType::I32 || dtype == DType::I64;
  void* const function = dtype == DType::F32 || dtype == DType::I32   ? sampler.narrow
                         : dtype == DType::F64 || dtype == DType::I64 ? sampler.wide
                                                                      : nullptr;
  if (!function || count > kSmall || is_integer != sampler.is_bounded) return std::nullopt;
  require(bounds.size() == 2u * is_integer, "random: bad bounds");

  Philox philox(drawn);
  bitgen_t bits = philox.interface();
  const Array out = Array::result(shape, dtype);
  if (dtype == DType::I64) fill_integers<Word>(function, &bits, bounds, out);
  else if (dtype == DType::I32) fill_integers<std::uint32_t>(function, &bits, bounds, out);
  else if (dtype == DType::F64) fill_floats<double>(function, &bits, out);
  else fill_floats<float>(function, &bits, out);
  return out;
}

Result normal_noise(const Array& drawn, const Sizes& shape) {
  constexpr Index kPairs = 512;  // in one task
  const Philox philox(drawn);
  const Array out = Array::result(shape, DType::F32);
  const Index count = out.count();
  const auto log = vector_loop("log"), sqrt = vector_loop("sqrt");
  static const Circle circle;
  parallel_for(ceil_div(count, 2 * kPairs), 8. * count, [&](Index task) {
    const Index first = 2 * kPairs * task, length = std::min(2 * kPairs, count - first);
    const Index pairs = 4 * ceil_div(length, 8);
    double radii[kPairs];
    Circle::Point points[kPairs];
    for (Index at = 0; at < pairs;) {
      for (Word word : philox.block((kPairs * task + at) / 4)) {
        radii[at] = (Index(word >> 24) + 0.5) * 0x1p-40;
        points[at++] = circle.at(word);
      }
    }
    log(radii, radii, pairs);
    for (Index i = 0; i < pairs; ++i) radii[i] *= -2;
    sqrt(radii, radii, pairs);
    float noise[2 * kPairs];
    for (Index i = 0; i < pairs; ++i) {
      noise[2 * i] = float(radii[i] * points[i].x);
      noise[2 * i + 1] = float(radii[i] * points[i].y);
    }
    std::copy_n(noise, length, out.data<float>() + first);
  });
  return out;
}

Result multinomial(const Array& weights, const Array& chances, Index n, bool replacement) {
  const bool is_single = weights.dtype() == DType::F32;
  if (!weights.count() || n < 1 || !(is_single || weights.dtype() == DType::F64))
    return std::nullopt;
  require(weights.rank() > 0, "multinomial: bad shapes");
  const Index classes = weights.size(-1), rows = weights.count() / classes;
  const Index chances_in_row = replacement ? n : classes;
  require(chances.dtype() == DType::F64 && chances.count() == rows * chances_in_row,
          "multinomial: bad shapes");

  Dims shape = weights.shape();
  shape.back() = n;
  const Array table = contiguous(weights), dense = contiguous(chances);
  const Array out = Array::result(shape, DType::I64);
  const auto choose = replacement ? draw_with_replacement : draw_without_replacement;
  std::atomic<bool> is_refused = false;
  parallel_ranges(rows, 8 * (classes + n), [&](Index begin, Index end) {
    Scratch scratch;
    const std::span wide(scratch.take<double>(classes), classes);
    for (Index row = begin; row < end; ++row) {
      if (is_single) std::copy_n(table.data<float>() + row * classes, classes, wide.data());
      else std::copy_n(table.data<double>() + row * classes, classes, wide.data());
      Index possible = 0, valid = 0;
      for (double x : wide) {
        possible += x > 0;
        valid += (x >= 0) & (x < INFINITY);
      }
      if (valid < classes || possible < (replacement ? 1 : n)) {
        is_refused = true;
        return;
      }
      choose(wide, dense.data<double>() + row * chances_in_row,
             std::span(out.data<Index>() + row * n, n));
    }
  });
  return is_refused ? Result() : out;  // the reference kernel says why
}

}  // namespace sg
