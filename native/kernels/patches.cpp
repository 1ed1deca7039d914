// Between images and the matrices of their patches, `(..., channels * taps, outputs)`.
#include "kernels/planes.h"

namespace sg {
namespace {

// The outputs at which a tap is not in the padding, and the input that the first of them reads.
struct Reach {
  Index first, count, input;

  Reach(const Sweep& sweep, Index offset) {
    const auto reaching = [&](Index at) {
      return std::min(sweep.outputs, ceil_div(std::max<Index>(at - offset, 0), sweep.stride));
    };
    first = reaching(0);
    count = reaching(sweep.inputs) - first;
    input = first * sweep.stride + offset;
  }
};

// The rectangle that a tap reads, and where it starts in a channel's image and in its patches.
struct Rectangle {
  Index rows, columns, in_image, in_patches;
};

std::vector<Rectangle> rectangles(const Geometry& geometry) {
  const Sweep &y = geometry.y, &x = geometry.x;
  std::vector<Rectangle> found;
  for (Index tap = 0; tap < geometry.taps(); ++tap) {
    const Reach down(y, y.offsets[tap / x.taps()]), across(x, x.offsets[tap % x.taps()]);
    if (!down.count || !across.count) continue;
    found.push_back({down.count, across.count, down.input * x.inputs + across.input,
                     (tap * y.outputs + down.first) * x.outputs + across.first});
  }
  return found;
}

}  // namespace

Result unfold(const Array& x, const Window& window) {
  const Geometry geometry(window);
  Dims shape = geometry.leading(x);
  require(geometry.rank == 2 && x.rank() > 2 && x.shape() == geometry.inputs(shape),
          "unfold: bad shapes");
  if (x.count() == 0) return std::nullopt;
  const Index channels = shape.product(), area = geometry.output_count();
  if (__builtin_mul_overflow(shape.back(), geometry.taps(), &shape.back())) throw std::bad_alloc();
  shape.push(area);

  return with_float_type(x.dtype(), [&]<class T>(T zero) {
    const Array out = Array::result(shape, x.dtype()), images = contiguous(x);
    const std::vector<Rectangle> taps = rectangles(geometry);
    const Index size = geometry.taps() * area;
    const bool is_padded = std::ranges::count_if(taps, [&](const Rectangle& tap) {
                             return tap.rows * tap.columns == area;
                           }) < geometry.taps();
    parallel_ranges(channels, size, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const T* const image = images.data<T>() + i * geometry.input_count();
        T* const patches = out.data<T>() + i * size;
        if (is_padded) std::fill_n(patches, size, zero);
        for (const Rectangle& tap : taps) {
          loops<T>().copy(
              {image + tap.in_image, geometry.y.stride * geometry.x.inputs, geometry.x.stride},
              tap.rows, tap.columns, {patches + tap.in_patches, geometry.x.outputs});
        }
      }
    });
    return out;
  });
}

Result fold(const Array& patches, const Window& window) {
  const Geometry geometry(window);
  const Sweep &y = geometry.y, &x = geometry.x;
  require(geometry.rank == 2 && patches.rank() >= 2 && patches.size(-2) % geometry.taps() == 0 &&
              patches.size(-1) == geometry.output_count(),
          "fold: bad shapes");
  // A longer sum is left to the reference kernel, which adds in f64.
  const auto overlap = [](const Sweep& s) {
    return std::min({s.reach() + 1, s.outputs, s.taps()});
  };
  if (patches.count() == 0 || overlap(y) * overlap(x) > 8 * kLongestSum) return std::nullopt;
  Dims leading(patches.shape().data(), patches.rank() - 1);
  leading.back() /= geometry.taps();

  return with_float_type(patches.dtype(), [&]<class T>(T zero) {
    const Array out = Array::result(geometry.inputs(leading), patches.dtype());
    const Array terms = contiguous(patches);
    const std::vector<Rectangle> taps = rectangles(geometry);
    const Index area = geometry.input_count(), size = geometry.taps() * geometry.output_count();
    parallel_ranges(leading.product(), size + area, [&](Index begin, Index end) {
      const auto add_into = loops<T>().add_into;
      for (Index i = begin; i < end; ++i) {
        T* const image = out.data<T>() + i * area;
        std::fill_n(image, area, zero);
        for (const Rectangle& tap : taps) {
          for (Index row = 0; row < tap.rows; ++row) {
            const T* const from = terms.data<T>() + i * size + tap.in_patches + row * x.outputs;
            T* const to = image + tap.in_image + row * y.stride * x.inputs;
            if (x.stride == 1) add_into(to, from, tap.columns);
            else
              for (Index j = 0; j < tap.columns; ++j) to[j * x.stride] += from[j];
          }
        }
      }
    });
    return out;
  });
}

}  // namespace sg
