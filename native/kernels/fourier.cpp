// Cuts a batch of Fourier transforms into tasks. NumPy's own loops compute them.
#include <cmath>
#include <complex>

#include "kernels/kernels.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// NumPy's loops make a plan on each call, and take several lines at once in the lanes of a vector.
constexpr Index kLinesInTask = 16, kPointsInTask = 32 << 10;
// They report a lack of memory through the GIL, which is lost on a thread of ours.
constexpr Index kLongest = 1 << 22;

// Contiguous, and cut or padded with zeros: only then does NumPy take lines together.
Array with_length(const Array& x, int axis, Index length) {
  if (x.size(axis) >= length) return contiguous(x.sliced(axis, 0, length));
  Dims shape = x.shape();
  shape[axis] = length;
  const Array padded = zeroed(Array::empty(shape, x.dtype()));
  copy_into(padded.sliced(axis, 0, x.size(axis)), x);
  return padded;
}

using Complex = std::complex<float>;

// Of half a spectrum of `n` points: the frequencies that are their own mirror images.
void scale_ends(Complex* line, Index stride, Index n, float factor) {
  line[0] *= factor;
  if (n % 2 == 0) line[n / 2 * stride] *= factor;
}

}  // namespace

// The adjoint of a real transform weighs the other frequencies by 2 or 1/2. Here that is part of
// the factor, and is undone at the ends.
Result fourier(const Array& x, const Fourier& transform, Index n, int axis, double power,
               bool is_adjoint) {
  require(axis >= 0 && axis < x.rank() && n > 0, "fft: bad axis or length");
  const bool from_real = transform.kind == Fourier::kFromReal;
  const bool to_real = transform.kind == Fourier::kToReal;
  if (x.dtype() != DType::F32 && x.dtype() != DType::C64) return std::nullopt;
  if (x.count() == 0 || n > kLongest || (from_real && x.dtype() != DType::F32)) return std::nullopt;

  Dims shape = x.shape();
  const Index taken = to_real ? n / 2 + 1 : n, given = shape[axis] = from_real ? n / 2 + 1 : n;
  const Array out = Array::result(shape, to_real ? DType::F32 : DType::C64);
  const Array in =
      with_length(from_real || x.dtype() == DType::C64 ? x : *to_complex(x), axis, taken);

  // Lines lie side by side within a slab, or one after another if the axis is the last.
  const Index step = shape.product(axis + 1, x.rank()), before = shape.product(0, axis);
  const Index slabs = step == 1 ? 1 : before, lines = step == 1 ? before : step;
  const Index grain = ceil_div(kPointsInTask, n * kLinesInTask) * kLinesInTask;
  const Index parts = ceil_div(lines, grain), from = in.item_size(), to = out.item_size();
  const Index in_line = step == 1 ? taken : 1, out_line = step == 1 ? given : 1;
  const FourierLoop& loop = n % 2 ? transform.for_odd : transform.for_even;
  const float weight = !is_adjoint ? 1 : from_real ? 2 : to_real ? 0.5 : 1;
  const float factor = weight * float(std::pow(double(n), -power));
  parallel_ranges(slabs * parts, 4 * n * std::min(lines, grain), [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index slab = task / parts * step, first = task % parts * grain;
      const Index count = std::min(grain, lines - first), sizes[] = {count, taken, given};
      float scale = factor;
      char* source = in.data<char>() + (slab * taken + first * in_line) * from;
      char* const target = out.data<char>() + (slab * given + first * out_line) * to;
      Index steps[] = {in_line * from, 0, out_line * to, step * from, step * to};
      Scratch scratch;
      if (is_adjoint && to_real) {
        const Complex* const spectra = reinterpret_cast<Complex*>(source);
        Complex* const copies = scratch.take<Complex>(count * taken);
        for (Index i = 0; i < count; ++i) {
          for (Index j = 0; j < taken; ++j) copies[i * taken + j] = spectra[i * in_line + j * step];
          scale_ends(copies + i * taken, 1, n, 1 / weight);
        }
        source = reinterpret_cast<char*>(copies);
        steps[0] = taken * from, steps[3] = from;
      }
      char* arrays[] = {source, reinterpret_cast<char*>(&scale), target};
      loop.run(arrays, sizes, steps, loop.data);
      for (Index i = 0; is_adjoint && from_real && i < count; ++i)
        scale_ends(reinterpret_cast<Complex*>(target) + i * out_line, step, n, 1 / weight);
    }
  });
  return out;
}

}  // namespace sg
