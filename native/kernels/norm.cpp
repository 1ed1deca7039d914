// Layer, RMS, group and batch normalisation, which differ only in how their sets lie in memory.
#include "kernels/kernels.h"
#include "runtime/thread_pool.h"

namespace sg {
namespace {

// Runs shorter than this are made one long run, through a transposed copy.
constexpr Index kShortestRun = 8;

struct Layout {
  Index outer, sets, runs, length, entries;
  bool per_element;

  Layout(const Array& x, const Sizes& sizes, Index entries, bool per_element)
      : entries(entries), per_element(per_element) {
    require(sizes.size() == 4 && *std::min_element(sizes.begin(), sizes.end()) >= 0,
            "norm: bad shapes");
    outer = sizes[0];
    sets = sizes[1];
    runs = sizes[2];
    length = sizes[3];
    require(double(outer) * sets * runs * length == x.count() && (outer == 1 || runs == 1),
            "norm: bad shapes");
    require(!x.count() ||
                (per_element ? entries == length && outer * runs == 1
                             : entries > 0 && entries % runs == 0 && sets * runs % entries == 0),
            "norm: bad shapes");
  }

  bool transposes() const { return outer > 1 && length < kShortestRun; }
  Index set_size() const { return outer * runs * length; }
  Index start(Index set) const { return set * (transposes() ? set_size() : runs * length); }
  Index entry(Index set) const { return per_element ? 0 : set * runs % entries; }

  // `x` as the sets read it; room for a result in that form; and that result put in its place.
  Array arranged(const Array& x) const {
    return contiguous(transposes() ? contiguous(x).reshaped({outer, sets, length}).swapped(0, 1)
                                   : x);
  }
  Array room(const Array& out) const {
    return transposes() ? Array::empty({sets, outer, length}, out.dtype()) : out;
  }
  void restore(const Array& room, const Array& out) const {
    if (transposes()) copy_into(out.reshaped({outer, sets, length}), room.swapped(0, 1));
  }

  template <class T>
  NormSet<T> set(Index index, const Optional& weight, const Optional& bias, bool centres,
                 double eps) const {
    const auto part = [&](const Optional& x) { return x ? x->data<T>() + entry(index) : nullptr; };
    return {transposes() ? 1 : outer * runs,
            transposes() ? set_size() : length,
            outer > 1 ? sets * length : length,
            part(weight),
            part(bias),
            per_element,
            outer == 1,
            centres,
            T(eps)};
  }
};

Index entries_of(const Optional& weight, const Optional& bias, const Sizes& layout,
                 bool per_element) {
  require(layout.size() == 4 && (!weight || !bias || weight->count() == bias->count()),
          "norm: bad shapes");
  return weight ? weight->count() : bias ? bias->count() : layout[per_element ? 3 : 2];
}

// moments_of(set, index, x) gives each set's, and marks the set if they are not its own.
template <class T, class MomentsOf>
void normalise(const Layout& layout, const Array& x, const Optional& weight, const Optional& bias,
               bool centres, double eps, const Array& out, const MomentsOf& moments_of) {
  const Array in = layout.arranged(x), room = layout.room(out);
  const Optional gains = contiguous(weight), shifts = contiguous(bias);
  parallel_ranges(layout.sets, 2 * layout.set_size() + 32, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      NormSet<T> set = layout.set<T>(i, gains, shifts, centres, eps);
      const T* const from = in.data<T>() + layout.start(i);
      loops<T>().normalise(set, moments_of(set, i, from), from, room.data<T>() + layout.start(i));
    }
  });
  layout.restore(room, out);
}

}  // namespace

Results norm(const Array& x, const Optional& weight, const Optional& bias, const Sizes& sizes,
             bool per_element, bool centres, double eps) {
  if (x.count() == 0) return std::nullopt;
  const Layout layout(x, sizes, entries_of(weight, bias, sizes, per_element), per_element);
  return with_float_type(common_dtype(x, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    const Arrays out{Array::result(x.shape(), x.dtype()),
                     Array::result({layout.sets, 3}, x.dtype())};
    normalise<T>(layout, x, weight, bias, centres, eps, out[0],
                 [&](auto& set, Index i, const T* from) {
                   return out[1].data<Moments<T>>()[i] = loops<T>().moments(set, from);
                 });
    return out;
  });
}

Result norm_given(const Array& x, const Array& means, const Array& variances,
                  const Optional& weight, const Optional& bias, double eps) {
  if (x.count() == 0) return std::nullopt;
  require(x.rank() >= 2 && means.shape() == Dims{x.size(1)} && variances.shape() == means.shape(),
          "norm: bad shapes");
  // With no statistics to gather, each plane is a set, and memory is read in order.
  const Index channels = x.size(1), length = x.shape().product(2, x.rank());
  const Sizes sizes = length < kShortestRun ? Sizes{x.size(0), channels, 1, length}
                                            : Sizes{1, x.size(0) * channels, 1, length};
  const Layout layout(x, sizes, entries_of(weight, bias, sizes, false), false);
  return with_float_type(common_dtype(x, means, variances, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    const Array out = Array::result(x.shape(), x.dtype());
    normalise<T>(layout, x, weight, bias, true, eps, out, [&](auto& set, Index i, const T*) {
      set.is_given = true;
      return Moments<T>{means.data<T>()[i % channels * means.stride(0)], 0,
                        variances.data<T>()[i % channels * variances.stride(0)]};
    });
    return out;
  });
}

Results norm_backward(const Array& grad, const Array& x, const Optional& weight,
                      const Array& moments, const Sizes& sizes, Index entries, bool per_element,
                      bool centres, double eps) {
  if (x.count() == 0) return std::nullopt;
  const Layout layout(x, sizes, entries, per_element);
  require(grad.shape() == x.shape() && moments.shape() == Dims{layout.sets, 3} &&
              moments.contiguous() && (!weight || weight->count() == entries),
          "norm: bad shapes");
  return with_float_type(common_dtype(grad, x, weight, moments), [&](auto zero) {
    using T = decltype(zero);
    const Arrays out{Array::result(x.shape(), x.dtype()), Array::result({entries}, x.dtype()),
                     Array::result({entries}, x.dtype())};
    const Array g = layout.arranged(grad), in = layout.arranged(x), room = layout.room(out[0]);
    const Optional gains = contiguous(weight);
    // Sets that have the same entries sum their gradients apart: by task, or else by example.
    const Index grain = std::max<Index>(per_element ? 16 : 1, (8 << 10) / layout.set_size());
    const Index tasks = ceil_div(layout.sets, grain),
                per_part = per_element ? grain : entries / layout.runs;
    const Dims parts{ceil_div(layout.sets, per_part), entries};
    const Array of_weight = zeroed(Array::empty(parts, x.dtype())),
                of_bias = zeroed(of_weight.empty_like());

    parallel_for(tasks, 3.0 * x.count(), [&](Index task) {
      for (Index i = task * grain; i < std::min(layout.sets, (task + 1) * grain); ++i) {
        const Index start = layout.start(i), entry = i / per_part * entries + layout.entry(i);
        loops<T>().normalise_backward(layout.set<T>(i, gains, std::nullopt, centres, eps),
                                      moments.data<Moments<T>>()[i], g.data<T>() + start,
                                      in.data<T>() + start, room.data<T>() + start,
                                      of_weight.data<T>() + entry, of_bias.data<T>() + entry);
      }
    });
    layout.restore(room, out[0]);
    sum_parts(of_weight, out[1]);
    sum_parts(of_bias, out[2]);
    return out;
  });
}

}  // namespace sg
