// Layer, RMS, group and batch normalisation, which differ only in how their sets lie in memory.
#include "kernels/epilogue.h"

namespace sg {
namespace {

// Runs shorter than this are copied together, into one long run.
constexpr Index kShortestRun = 64;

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

  Index set_size() const { return outer * runs * length; }
  Index entry(Index set) const { return per_element ? 0 : set * runs % entries; }

  bool is_copied() const { return outer > 1 && length < kShortestRun; }
  // How many sets are copied at once: single elements are transposed, a cache line at a time.
  Index together() const { return is_copied() && length == 1 ? 16 : 1; }
  Index set_stride() const { return is_copied() ? set_size() : runs * length; }

  template <class T>
  T* room(Scratch& scratch) const {
    return is_copied() ? scratch.take<T>(together() * set_size()) : nullptr;
  }

  // `count` sets from `first` on, where they are or in `room`.
  template <class T>
  const T* read(const Array& x, Index first, Index count, T* room) const {
    const T* const from = x.data<T>() + first * runs * length;
    if (!room) return from;
    if (length == 1) loops<T>().copy({from, 1, sets}, count, outer, {room, outer});
    else loops<T>().copy({from, sets * length, 1}, outer, length, {room, length});
    return room;
  }

  // Calls compute(results) for the same sets, and leaves those results in `out`.
  template <class T, class Compute>
  void write(const Array& out, Index first, Index count, T* room, const Compute& compute) const {
    T* const to = out.data<T>() + first * runs * length;
    compute(room ? room : to);
    if (!room) return;
    if (length == 1) loops<T>().copy({room, 1, outer}, outer, count, {to, sets});
    else loops<T>().copy({room, length, 1}, outer, length, {to, sets * length});
  }

  template <class T>
  NormSet<T> set(Index index, const Optional& weight, const Optional& bias, bool centres,
                 double eps) const {
    const auto part = [&](const Optional& x) { return x ? x->data<T>() + entry(index) : nullptr; };
    return {is_copied() ? 1 : outer * runs,
            is_copied() ? set_size() : length,
            outer > 1 ? sets * length : length,
            part(weight),
            part(bias),
            per_element,
            outer == 1,
            centres,
            T(eps)};
  }
};

template <class T>
void apply(const Activation& function, const NormSet<T>& set, const T* first, T* x) {
  for (Index run = 0; run < set.runs; ++run)
    function.apply(loops<T>(), first + run * set.stride, x + run * set.stride, set.length);
}

Index entries_of(const Optional& weight, const Optional& bias, const Sizes& layout,
                 bool per_element) {
  require(layout.size() == 4 && (!weight || !bias || weight->count() == bias->count()),
          "norm: bad shapes");
  return weight ? weight->count() : bias ? bias->count() : layout[per_element ? 3 : 2];
}

}  // namespace

Results norm(const Array& x, const Optional& weight, const Optional& bias, const Sizes& sizes,
             bool per_element, bool centres, double eps, const ActivationName& name) {
  if (x.count() == 0) return std::nullopt;
  const std::optional<Activation> activation = Activation::named(name);
  const Layout layout(x, sizes, entries_of(weight, bias, sizes, per_element), per_element);
  return with_float_type(common_dtype(x, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    const Arrays out{Array::result(x.shape(), x.dtype()),
                     Array::result({layout.sets, 3}, x.dtype())};
    const Array in = contiguous(x);
    const Optional gains = contiguous(weight), shifts = contiguous(bias);
    const Index together = layout.together(), stride = layout.set_stride();
    parallel_ranges(
        ceil_div(layout.sets, together), together * (2 * layout.set_size() + 32),
        [&](Index begin, Index end) {
          const Loops<T>& table = loops<T>();
          Scratch scratch;
          T* const room = layout.room<T>(scratch);
          for (Index first = begin * together; first < end * together; first += together) {
            const Index count = std::min(together, layout.sets - first);
            const T* from = layout.read(in, first, count, room);
            layout.write(out[0], first, count, room, [&](T* to) {
              for (Index i = first; i < first + count; ++i, from += stride, to += stride) {
                const NormSet<T> set = layout.set<T>(i, gains, shifts, centres, eps);
                const Moments<T> moments = out[1].data<Moments<T>>()[i] = table.moments(set, from);
                table.normalise(set, moments, from, to);
                if (activation) apply(*activation, set, to, to);
              }
            });
          }
        });
    return out;
  });
}

Result norm_given(const Array& x, const Array& means, const Array& variances,
                  const Optional& weight, const Optional& bias, double eps) {
  if (x.count() == 0) return std::nullopt;
  require(x.rank() >= 2, "norm: bad shapes");
  return with_float_type(common_dtype(x, means, variances, weight, bias), [&]<class T>(T) {
    const Array out = Array::result(x.shape(), x.dtype());
    Epilogue<T>(out, {means, variances, weight, bias, eps}).apply(contiguous(x).data<T>());
    return out;
  });
}

Results norm_backward(const Array& grad, const Array& x, const Optional& weight,
                      const Array& moments, const Sizes& sizes, Index entries, bool per_element,
                      bool centres, double eps, const Optional& bias, const ActivationName& name) {
  if (x.count() == 0) return std::nullopt;
  const std::optional<Activation> activation = Activation::backward_of(name);
  const Layout layout(x, sizes, entries, per_element);
  require(grad.shape() == x.shape() && moments.shape() == Dims{layout.sets, 3} &&
              moments.contiguous() && (!weight || weight->count() == entries) &&
              (!bias || bias->count() == entries),
          "norm: bad shapes");
  return with_float_type(common_dtype(grad, x, weight, moments, bias), [&](auto zero) {
    using T = decltype(zero);
    const Arrays out{Array::result(x.shape(), x.dtype()), Array::result({entries}, x.dtype()),
                     Array::result({entries}, x.dtype())};
    const Array grads = contiguous(grad), in = contiguous(x);
    const Optional gains = contiguous(weight), shifts = contiguous(bias);
    const Index together = layout.together(), stride = layout.set_stride();
    // Sets that have the same entries sum their gradients apart: by task, or else by example.
    const Index grain =
        std::max<Index>(per_element ? 16 : 1, (8 << 10) / layout.set_size() / together) * together;
    const Index tasks = ceil_div(layout.sets, grain),
                per_part = per_element ? grain : entries / layout.runs;
    const Dims parts{ceil_div(layout.sets, per_part), entries};
    const Array of_weight = zeroed(Array::empty(parts, x.dtype())),
                of_bias = zeroed(of_weight.empty_like());

    parallel_for(tasks, 3.0 * x.count(), [&](Index task) {
      const Loops<T>& table = loops<T>();
      Scratch scratch;
      T* const rooms[] = {layout.room<T>(scratch), layout.room<T>(scratch),
                          layout.room<T>(scratch)};
      const Index end = std::min(layout.sets, (task + 1) * grain);
      for (Index first = task * grain; first < end; first += together) {
        const Index count = std::min(together, end - first);
        const T *from = layout.read(in, first, count, rooms[0]),
                *g = layout.read(grads, first, count, rooms[1]);
        layout.write(out[0], first, count, rooms[activation ? 2 : 1], [&](T* to) {
          for (Index i = first; i < first + count; ++i, from += stride, g += stride, to += stride) {
            const NormSet<T> set = layout.set<T>(i, gains, shifts, centres, eps);
            const Moments<T> own = moments.data<Moments<T>>()[i];
            const Index entry = i / per_part * entries + layout.entry(i);
            if (activation) {  // whose input was not kept
              table.normalise(set, own, from, to);
              apply(*activation, set, g, to);
            }
            table.normalise_backward(set, own, activation ? to : g, from, to,
                                     of_weight.data<T>() + entry, of_bias.data<T>() + entry);
          }
        });
      }
    });
    sum_parts(of_weight, out[1]);
    sum_parts(of_bias, out[2]);
    return out;
  });
}

}  // namespace sg
