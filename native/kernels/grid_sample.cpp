// Reading images at the points of a grid. The taps of a tile of points are found once, and then
// serve every channel.
#include "kernels/kernels.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// The channels whose gradient one task adds up, each time finding the taps anew.
constexpr Index kChannelGroup = 16;

class Problem {
 public:
  // Empty where the case is left to the decomposition.
  static std::optional<Problem> of(const Array& x, const Array& grid, const std::string& mode,
                                   const std::string& padding, bool align_corners) {
    const int rank = x.rank() - 2, width = mode == "nearest" ? 1 : mode == "bicubic" ? 4 : 2;
    require((rank == 2 || (rank == 3 && width < 4)) && grid.rank() == x.rank() &&
                grid.size(0) == x.size(0) && grid.size(-1) == rank,
            "grid_sample: bad shapes");
    if (!x.count() || !grid.count() || x.shape().product(2, x.rank()) >= 1ll << 31)
      return std::nullopt;
    const auto kind = padding == "zeros"    ? Sampling::kZeros
                      : padding == "border" ? Sampling::kBorder
                                            : Sampling::kReflection;
    Sampling sampling{rank, width, {}, kind, align_corners};
    for (int d = 0; d < rank; ++d) {
      if (x.size(-1 - d) > 1 << 24) return std::nullopt;  // an f32 would not hold every place
      sampling.sizes[d] = int(x.size(-1 - d));
    }
    return Problem(x, grid, sampling);
  }

  const Sampling sampling;
  const Index batch, channels, pixels, points, tiles;

  Dims output_shape() const {
    Dims shape = grid_.shape();
    shape.erase(shape.rank() - 1), shape.insert(1, channels);
    return shape;
  }
  double work() const { return 4.0 * batch * points * (channels + 2) * tap_count(); }
  Index count_in(Index tile) const { return std::min(kPointTile, points - tile * kPointTile); }

  // Those of one tile of one image, in the memory of `scratch`.
  template <class T>
  Taps<T> taps(Index image, Index tile, bool with_slopes, Scratch& scratch) const {
    const Index size = tap_count() * kPointTile;
    const Taps<T> found{tap_count(), scratch.take<std::int32_t>(size), scratch.take<T>(size),
                        scratch.take<T>(size),
                        with_slopes ? scratch.take<T>(sampling.rank * size) : nullptr};
    T* const coordinates = scratch.take<T>(sampling.rank * kPointTile);
    const Matrix<T> all{grid_.data<T>() + image * grid_.stride(0), grid_.stride(-1), point_stride_};
    const Loops<T>& table = loops<T>();
    table.copy(all.from(0, tile * kPointTile), sampling.rank, count_in(tile),
               {coordinates, kPointTile});
    table.locate(sampling, coordinates, count_in(tile), found);
    return found;
  }

 private:
  Problem(const Array& x, const Array& grid, const Sampling& sampling)
      : sampling(sampling),
        batch(x.size(0)),
        channels(x.size(1)),
        pixels(x.shape().product(2, x.rank())),
        points(grid.shape().product(1, grid.rank() - 1)),
        tiles(ceil_div(points, kPointTile)),
        grid_(has_even_points(grid) ? grid : contiguous(grid)),
        point_stride_(grid_.size(-2) == 1 ? sampling.rank : grid_.stride(-2)) {}

  // Whether one stride leads through all the points, as in a grid that was `(batch, 2, ...)`.
  static bool has_even_points(const Array& grid) {
    for (int axis = 1; axis < grid.rank() - 2; ++axis) {
      if (grid.stride(axis) != grid.stride(axis + 1) * grid.size(axis + 1)) return false;
    }
    return grid.size(-2) > 1;
  }

  Index tap_count() const {
    return sampling.width * sampling.width * (sampling.rank == 3 ? sampling.width : 1);
  }

  const Array grid_;
  const Index point_stride_;
};

}  // namespace

Result grid_sample(const Array& x, const Array& grid, const std::string& mode,
                   const std::string& padding, bool align_corners) {
  const auto p = Problem::of(x, grid, mode, padding, align_corners);
  if (!p) return std::nullopt;
  return with_float_type(common_dtype(x, grid), [&]<class T>(T) {
    const Array out = Array::result(p->output_shape(), x.dtype()), in = contiguous(x);
    const auto read = loops<T>().read_taps;
    parallel_for(p->batch * p->tiles, p->work(), [&](Index task) {
      const Index image = task / p->tiles, tile = task % p->tiles;
      Scratch scratch;
      const Taps<T> taps = p->taps<T>(image, tile, false, scratch);
      for (Index c = image * p->channels; c < (image + 1) * p->channels; ++c) {
        read(taps, in.data<T>() + c * p->pixels, out.data<T>() + c * p->points + tile * kPointTile,
             p->count_in(tile));
      }
    });
    return out;
  });
}

Result grid_sample_image_backward(const Array& grad, const Array& x, const Array& grid,
                                  const std::string& mode, const std::string& padding,
                                  bool align_corners) {
  const auto p = Problem::of(x, grid, mode, padding, align_corners);
  if (!p) return std::nullopt;
  require(grad.shape() == p->output_shape(), "grid_sample_image_backward: bad shapes");
  return with_float_type(common_dtype(grad, grid), [&]<class T>(T) {
    const Array out = Array::result(x.shape(), grad.dtype()), g = contiguous(grad);
    const auto spread = loops<T>().spread_taps;
    const Index groups = ceil_div(p->channels, kChannelGroup);
    parallel_for(p->batch * groups, p->work() + out.count(), [&](Index task) {
      const Index image = task / groups,
                  first = image * p->channels + task % groups * kChannelGroup,
                  end = std::min(first + kChannelGroup, (image + 1) * p->channels);
      std::fill(out.data<T>() + first * p->pixels, out.data<T>() + end * p->pixels, T(0));
      for (Index tile = 0; tile < p->tiles; ++tile) {
        Scratch scratch;
        const Taps<T> taps = p->taps<T>(image, tile, false, scratch);
        for (Index c = first; c < end; ++c) {
          spread(taps, g.data<T>() + c * p->points + tile * kPointTile,
                 out.data<T>() + c * p->pixels, p->count_in(tile));
        }
      }
    });
    return out;
  });
}

Result grid_sample_grid_backward(const Array& grad, const Array& x, const Array& grid,
                                 const std::string& mode, const std::string& padding,
                                 bool align_corners) {
  const auto p = Problem::of(x, grid, mode, padding, align_corners);
  if (!p) return std::nullopt;
  require(grad.shape() == p->output_shape(), "grid_sample_grid_backward: bad shapes");
  return with_float_type(common_dtype(grad, x, grid), [&]<class T>(T) {
    const Array out = Array::result(grid.shape(), grad.dtype());
    const Array g = contiguous(grad), in = contiguous(x);
    const auto differentiate = loops<T>().differentiate_taps;
    const int rank = p->sampling.rank;
    parallel_for(p->batch * p->tiles, p->work(), [&](Index task) {
      const Index image = task / p->tiles, tile = task % p->tiles, count = p->count_in(tile);
      Scratch scratch;
      const Taps<T> taps = p->taps<T>(image, tile, true, scratch);
      T* const sums = scratch.take<T>(rank * kPointTile);
      std::fill_n(sums, rank * kPointTile, T(0));
      for (Index c = image * p->channels; c < (image + 1) * p->channels; ++c) {
        differentiate(taps, rank, g.data<T>() + c * p->points + tile * kPointTile,
                      in.data<T>() + c * p->pixels, sums, count);
      }
      T* const to = out.data<T>() + (image * p->points + tile * kPointTile) * rank;
      for (int d = 0; d < rank; ++d) {
        for (Index i = 0; i < count; ++i) to[i * rank + d] = sums[d * kPointTile + i];
      }
    });
    return out;
  });
}

}  // namespace sg
