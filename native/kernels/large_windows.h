// Pooling in which the vectors run along each window, or across the channels. `Planes` runs them
// across neighbouring windows, which pays only while those are small, many and evenly spaced.
#pragma once

#include <cmath>
#include <numeric>

#include "kernels/planes.h"

namespace sg {

// The positions along one axis that an element of the result is made of.
struct Span {
  Index begin, end;

  Index size() const { return end - begin; }
  bool operator==(const Span&) const = default;
};
using Spans = std::vector<Span>;

// A shorter span is read element by element, which costs less than the call of a vector loop.
constexpr Index kShortestVector = 12;

// Whether it has no dilation.
inline bool is_dense(const Geometry& geometry) {
  const auto has_no_gaps = [](const Sweep& s) {
    return s.offsets.back() - s.offsets[0] < s.taps();
  };
  return has_no_gaps(geometry.z) && has_no_gaps(geometry.y) && has_no_gaps(geometry.x);
}

// Whether the windows are large, and too few or too far apart to fill a vector. From what
// stride that holds depends on what a row of a window costs.
inline bool has_few_neighbours(const Geometry& geometry, Index far) {
  const Sweep &down = geometry.y, &across = geometry.x;
  return geometry.taps() >= 32 &&
         (across.outputs < 4 || across.stride >= far || down.stride >= 1024);
}

// The inputs under a window. With a `margin`, that much of the padding at each end counts too.
inline Span window_at(const Sweep& sweep, Index output, Index margin = 0) {
  const Index first = output * sweep.stride + sweep.lowest();
  return {std::clamp(first, -margin, sweep.inputs + margin),
          std::clamp(first + sweep.taps(), -margin, sweep.inputs + margin)};
}

inline Spans inputs_of_outputs(const Sweep& sweep) {
  Spans spans(sweep.outputs);
  for (Index output = 0; output < sweep.outputs; ++output) spans[output] = window_at(sweep, output);
  return spans;
}

// For each input, the outputs whose windows hold it.
inline Spans outputs_of_inputs(const Sweep& sweep) {
  Spans spans(sweep.inputs);
  const Spans windows = inputs_of_outputs(sweep);
  Span held{0, 0};
  for (Index input = 0; input < sweep.inputs; ++input) {
    while (held.end < sweep.outputs && windows[held.end].begin <= input) ++held.end;
    while (held.begin < held.end && windows[held.begin].end <= input) ++held.begin;
    spans[input] = held;
  }
  return spans;
}

// A window of adaptive pooling. With the two sizes swapped, the windows are their own transpose.
inline Span bin_at(Index inputs, Index outputs, Index output) {
  return {output * inputs / outputs, ceil_div((output + 1) * inputs, outputs)};
}

inline Spans bins(Index inputs, Index outputs) {
  Spans spans(outputs);
  for (Index output = 0; output < outputs; ++output)
    spans[output] = bin_at(inputs, outputs, output);
  return spans;
}

// What each element of a pooling's result is made of, or each element of its transpose.
struct Boxes {
  Spans deep, down, across;

  explicit Boxes(const Geometry& geometry, bool is_transposed = false) {
    const auto spans = [&](const Sweep& s) {
      if (!geometry.is_adaptive) return is_transposed ? outputs_of_inputs(s) : inputs_of_outputs(s);
      return is_transposed ? bins(s.outputs, s.inputs) : bins(s.inputs, s.outputs);
    };
    deep = spans(geometry.z);
    down = spans(geometry.y);
    across = spans(geometry.x);
  }
};

// out[j] is the sum of x[i * width + j] over the rows.
template <class T>
void sum_rows(const T* x, Index rows, Index width, T* out) {
  const Loops<T>& table = loops<T>();
  if (rows <= kLongestSum) return table.sum.columns(x, rows, width, out, width);
  Scratch scratch;
  T* const rest = scratch.take<T>(width);
  sum_rows(x, rows / 2, width, out);
  sum_rows(x + rows / 2 * width, rows - rows / 2, width, rest);
  table.add_into(out, rest, width);
}

// Whether every span is the whole axis.
inline bool are_whole(const Spans& spans, Index size) {
  return spans.front() == Span{0, size} && spans.back() == spans.front();
}

// For each span, how many from it on are the same.
inline Sizes repeats_of(const Spans& spans) {
  Sizes repeats(spans.size(), 1);
  for (Index j = Index(spans.size()) - 2; j >= 0; --j) {
    if (spans[j] == spans[j + 1]) repeats[j] += repeats[j + 1];
  }
  return repeats;
}

// out[j] is the sum of `line` over spans[j].
template <class T>
void sum_spans(const Loops<T>& table, const T* line, const Spans& spans, const Sizes& repeats,
               T* out) {
  for (Index j = 0, count = spans.size(); j < count;) {
    const T* const first = line + spans[j].begin;
    const Index size = spans[j].size(), times = repeats[j];
    const T total = size < kShortestVector ? std::accumulate(first, first + size, T(0))
                                           : table.sum.run(first, size);
    if (times == 1) {
      out[j++] = total;
    } else {
      std::fill_n(out + j, times, total);
      j += times;
    }
  }
}

// Element (i, j) of each plane of `out` is the sum of `x` over down[i] and across[j], or with no
// `across` over column j. The rows are summed first, and not again if their span repeats.
template <class T>
void sum_rectangles(const Array& x, const Spans& down, const Spans& across, const Array& out) {
  const Loops<T>& table = loops<T>();
  const Index height = x.size(-2), width = x.size(-1), rows = out.size(-2), columns = out.size(-1);
  const bool has_whole_rows = !across.empty() && are_whole(across, width);
  const Sizes repeats = repeats_of(across);
  const Index cost = down[rows / 2].size() * width + columns;
  parallel_ranges(out.count() / columns, cost, [&](Index begin, Index end) {
    Scratch scratch;
    T* const sums = scratch.take<T>(across.empty() ? 0 : width);
    for (Index i = begin, plane = i / rows, row = i % rows; i < end; ++i) {
      const Span own = down[row];
      const T* line = x.data<T>() + (plane * height + own.begin) * width;
      T* const to = out.data<T>() + i * columns;
      if (i > begin && row && own == down[row - 1]) {
        std::copy_n(to - columns, columns, to);
      } else if (across.empty()) {
        sum_rows(line, own.size(), width, to);
      } else if (has_whole_rows) {
        std::fill_n(to, columns, table.sum.run(line, own.size() * width));
      } else {
        if (own.size() != 1) sum_rows(std::exchange(line, sums), own.size(), width, sums);
        sum_spans(table, line, across, repeats, to);
      }
      if (++row == rows) {
        row = 0;
        ++plane;
      }
    }
  });
}

// The rows of a small channel are too short for vectors. So some channels at a time are transposed,
// and summed along one axis after another with a channel in each lane.
constexpr Index kSideBySide = 32;

inline bool has_small_channels(const Geometry& geometry, Index channels) {
  const auto most = [](const Sweep& s) { return double(std::max(s.inputs, s.outputs)); };
  return channels >= kSideBySide && most(geometry.x) <= 64 &&
         most(geometry.z) * most(geometry.y) * most(geometry.x) <= 1024;
}

template <class T>
void sum_side_by_side(const Array& x, const Boxes& boxes, const Array& out) {
  const Loops<T>& table = loops<T>();
  const Index channels = x.size(0), inputs = x.count() / channels, outputs = out.count() / channels;
  Index most = 1;
  for (int axis = 1; axis < 4; ++axis) most *= std::max(x.size(axis), out.size(axis));
  parallel_for(ceil_div(channels, kSideBySide), 2.0 * channels * most, [&](Index task) {
    const Index first = task * kSideBySide, lanes = std::min(kSideBySide, channels - first);
    Scratch scratch;
    T *from = scratch.take<T>(most * lanes), *to = scratch.take<T>(most * lanes);
    table.copy({x.data<T>() + first * inputs, 1, inputs}, inputs, lanes, {from, lanes});
    Index outer = 1, inner = inputs * lanes;
    int axis = 1;
    for (const Spans* spans : {&boxes.deep, &boxes.down, &boxes.across}) {
      const Index size = x.size(axis++);
      inner /= size;
      if (size == 1 && *spans == Spans{{0, 1}}) continue;
      T* next = to;
      for (Index i = 0; i < outer; ++i) {
        for (Span span : *spans) {
          const T* const start = from + (i * size + span.begin) * inner;
          if (span.size() == 1) std::copy_n(start, inner, next);
          else sum_rows(start, span.size(), inner, next);
          next += inner;
        }
      }
      outer *= Index(spans->size());
      std::swap(from, to);
    }
    table.copy({from, 1, lanes}, lanes, outputs, {out.data<T>() + first * outputs, outputs});
  });
}

// Each element of a channel of `out` is the sum of that whole channel of `x`.
template <class T>
void sum_channels(const Array& x, const Array& out) {
  const Loops<T>& table = loops<T>();
  const Index inputs = x.count() / x.size(0), outputs = out.count() / x.size(0);
  parallel_ranges(x.size(0), inputs + outputs, [&](Index begin, Index end) {
    const T* const from = x.data<T>();
    T* const to = out.data<T>();
    if (inputs == 1) {
      return table.copy({from + begin, 1, 0}, end - begin, outputs,
                        {to + begin * outputs, outputs});
    }
    for (Index i = begin; i < end; ++i) {
      const T total = table.sum.run(from + i * inputs, inputs);
      if (outputs == 1) to[i] = total;
      else std::fill_n(to + i * outputs, outputs, total);
    }
  });
}

// From `(channels, depth, height, width)` to the same axes of `out`.
template <class T>
void sum_boxes(const Array& x, const Geometry& geometry, bool is_transposed, const Array& out) {
  const Boxes boxes(geometry, is_transposed);
  if (are_whole(boxes.deep, x.size(1)) && are_whole(boxes.down, x.size(2)) &&
      are_whole(boxes.across, x.size(3))) {
    return sum_channels<T>(x, out);
  }
  if (has_small_channels(geometry, x.size(0))) return sum_side_by_side<T>(x, boxes, out);
  const auto within_slices = [&](const Array& from, const Array& to) {
    sum_rectangles<T>(from, boxes.down, boxes.across, to);
  };
  const auto across_slices = [&](const Array& from, const Array& to) {
    const Index planes = to.size(0), area = to.size(2) * to.size(3);
    sum_rectangles<T>(from.reshaped({planes, from.size(1), area}), boxes.deep, {},
                      to.reshaped({planes, to.size(1), area}));
  };
  if (x.size(1) == 1 && boxes.deep == Spans{{0, 1}}) return within_slices(x, out);
  // The depth has a pass of its own, which goes first if it shrinks, since it is the cheaper.
  if (out.size(1) < x.size(1)) {
    const Array half = Array::empty({x.size(0), out.size(1), x.size(2), x.size(3)}, x.dtype());
    across_slices(x, half);
    within_slices(half, out);
  } else {
    const Array half = Array::empty({x.size(0), x.size(1), out.size(2), out.size(3)}, x.dtype());
    within_slices(x, half);
    across_slices(half, out);
  }
}

// The place of the first extreme or NaN among the runs of a channel that it is shown in turn.
template <class T>
class Search {
 public:
  Search(const T* channel, const Reduction<T>& extreme, T sign, Index first)
      : x_(channel),
        extreme_(extreme),
        sign_(sign),
        best_(sign * x_[first]),
        found_{first, first} {}

  void visit(Index begin, Index end) {
    if (end - begin < kShortestVector) {
      for (Index at = begin; at < end; ++at) offer(x_[at], {at, at});
      return;
    }
    for (Index at = begin; at < end; at += kRun) {
      const Span run{at, std::min(end, at + kRun)};
      offer(extreme_.run(x_ + at, run.size()), run);
    }
  }

  Index place() const {
    const T wanted = sign_ * best_;
    Index at = found_.begin;
    while (at + 1 < found_.end && x_[at] != wanted && !std::isnan(x_[at])) ++at;
    return at;
  }

 private:
  static constexpr Index kRun = 512;  // the most elements that are searched again for the place

  // With masks, because a branch on random values is mispredicted.
  void offer(T value, Span run) {
    value *= sign_;
    if (std::isnan(value) && !std::isnan(best_)) [[unlikely]] {
      best_ = value;
      found_ = run;
    }
    const Index wins = -Index(value > best_);
    best_ = value > best_ ? value : best_;
    found_.begin += (run.begin - found_.begin) & wins;
    found_.end += (run.end - found_.end) & wins;
  }

  const T* x_;
  const Reduction<T>& extreme_;
  T sign_, best_;
  Span found_;
};

// The first extreme or NaN of each box, and its place in the channel.
template <class T>
void search_boxes(const Array& x, const Geometry& geometry, bool largest, const Array& values,
                  const Array& places) {
  const Boxes boxes(geometry);
  const Reduction<T>& extreme = largest ? loops<T>().max : loops<T>().min;
  const Index height = geometry.y.inputs, width = geometry.x.inputs;
  const Index slices = geometry.z.outputs, rows = geometry.y.outputs, columns = geometry.x.outputs;
  const Index cost = boxes.deep[slices / 2].size() * boxes.down[rows / 2].size() *
                     (boxes.across[columns / 2].size() + 16);
  parallel_ranges(values.count(), cost, [&](Index begin, Index end) {
    Index column = begin % columns, row = begin / columns % rows;
    Index slice = begin / columns / rows % slices;
    const T* channel = x.data<T>() + begin / geometry.output_count() * geometry.input_count();
    for (Index i = begin; i < end; column = 0) {
      const Span deep = boxes.deep[slice], down = boxes.down[row];
      for (; column < columns && i < end; ++column, ++i) {
        const Span span = boxes.across[column];
        // Whole rows are one run.
        const Index lines = span.size() == width ? 1 : down.size(),
                    length = span.size() == width ? down.size() * width : span.size();
        const auto corner = [&](Index k) { return (k * height + down.begin) * width + span.begin; };
        Search<T> search(channel, extreme, largest ? 1 : -1,
                         std::min(corner(deep.begin), geometry.input_count() - 1));
        for (Index k = deep.begin; k < deep.end; ++k) {
          for (Index line = 0, at = corner(k); line < lines; ++line, at += width) {
            search.visit(at, at + length);
          }
        }
        const Index place = search.place();
        values.data<T>()[i] = channel[place];
        places.data<std::int32_t>()[i] = std::int32_t(place);
      }
      if (++row < rows) continue;
      row = 0;
      if (++slice < slices) continue;
      slice = 0;
      channel += geometry.input_count();
    }
  });
}

}  // namespace sg
