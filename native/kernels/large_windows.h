// Pooling in which the vectors run along each window. `Planes` runs them across neighbouring
// windows, which pays only while those are small and many.
#pragma once

#include <cmath>

#include "kernels/planes.h"

namespace sg {

// The positions along one axis that an element of the result is made of.
struct Span {
  Index begin, end;

  Index size() const { return end - begin; }
  bool operator==(const Span&) const = default;
};
using Spans = std::vector<Span>;

// Whether it has no dilation.
inline bool is_dense(const Geometry& geometry) {
  const auto has_no_gaps = [](const Sweep& s) {
    return s.offsets.back() - s.offsets[0] < s.taps();
  };
  return has_no_gaps(geometry.y) && has_no_gaps(geometry.x);
}

// Whether the windows are large, and too few or too far apart to fill a vector. From what
// stride that holds depends on what a row of a window costs.
inline bool has_few_neighbours(const Geometry& geometry, Index far) {
  const Sweep &down = geometry.y, &across = geometry.x;
  return geometry.taps() >= 32 &&
         (across.outputs < 4 || across.stride >= far || down.stride >= 1024);
}

inline Spans inputs_of_outputs(const Sweep& sweep) {
  Spans spans(sweep.outputs);
  for (Index output = 0; output < sweep.outputs; ++output) {
    const Index first = output * sweep.stride + sweep.lowest();
    spans[output] = {std::clamp<Index>(first, 0, sweep.inputs),
                     std::clamp<Index>(first + sweep.taps(), 0, sweep.inputs)};
  }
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

// Element (i, j) of each plane of `out` is the sum of `x` over down[i] and across[j]. The rows are
// summed first, and a span that repeats the one before it is not summed again.
template <class T>
void sum_boxes(const Array& x, const Spans& down, const Spans& across, const Array& out) {
  const auto sum = loops<T>().sum.run;
  const Index height = x.size(-2), width = x.size(-1), rows = down.size(), columns = across.size();
  const Index cost = down[rows / 2].size() * width + columns;
  parallel_ranges(out.count() / columns, cost, [&](Index begin, Index end) {
    Scratch scratch;
    T* const sums = scratch.take<T>(width);
    for (Index i = begin; i < end; ++i) {
      const Span own = down[i % rows];
      const T* line = x.data<T>() + (i / rows * height + own.begin) * width;
      T* const to = out.data<T>() + i * columns;
      if (i > begin && i % rows && own == down[i % rows - 1]) {
        std::copy_n(to - columns, columns, to);
      } else if (across.front() == Span{0, width} && across.back() == across.front()) {
        std::fill_n(to, columns, sum(line, own.size() * width));
      } else {
        if (own.size() != 1) sum_rows(std::exchange(line, sums), own.size(), width, sums);
        for (Index j = 0; j < columns; ++j) {
          const Span span = across[j];
          to[j] = j && span == across[j - 1] ? to[j - 1]
                  : span.size() == 1         ? line[span.begin]
                                             : sum(line + span.begin, span.size());
        }
      }
    }
  });
}

// The first extreme or NaN of each box, and its place in the plane.
template <class T>
void search_boxes(const Array& x, const Spans& down, const Spans& across, bool largest,
                  const Array& values, const Array& places) {
  constexpr Index kRun = 512;  // the most elements that are searched again for the place
  const auto extreme = (largest ? loops<T>().max : loops<T>().min).run;
  const Index height = x.size(-2), width = x.size(-1), rows = down.size(), columns = across.size();
  const Index cost = down[rows / 2].size() * (across[columns / 2].size() + 16);
  parallel_ranges(values.count(), cost, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const T* const plane = x.data<T>() + i / columns / rows * height * width;
      Span lines = down[i / columns % rows], span = across[i % columns];
      if (span.size() == width) {  // whole rows are one line
        span.end = lines.size() * width;
        lines.end = lines.begin + 1;
      }
      T best = 0;
      Span found{0, 0};
      for (Index line = lines.begin; line < lines.end && best == best; ++line) {
        for (Index at = span.begin; at < span.end && best == best; at += kRun) {
          const Span run{line * width + at, line * width + std::min(span.end, at + kRun)};
          const T value = extreme(plane + run.begin, run.size());
          if (found.size() && (largest ? value <= best : value >= best)) continue;
          best = value;
          found = run;
        }
      }
      Index place = found.begin;
      while (place + 1 < found.end && plane[place] != best && !std::isnan(plane[place])) ++place;
      values.data<T>()[i] = plane[place];
      places.data<std::int32_t>()[i] = std::int32_t(place);
    }
  });
}

}  // namespace sg
