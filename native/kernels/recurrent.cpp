// A recurrent layer over a whole sequence. Examples never meet, so each thread takes some of them
// through every step, and the weight is packed once.
#include "kernels/products.h"

namespace sg {
namespace {

// A matrix that the rows of a batch are multiplied by, step after step.
template <class T>
class Factor {
 public:
  Factor(Precision precision, Matrix<T> b, Index depth, Index width, Index batch)
      : table_(products<T>(precision)), b_(b), depth_(depth), width_(width) {
    if (batch <= kThin) return;
    panels_.resize(ceil_div(width, columns_));
    memory_ = Buffer(panels_.size() * panel_size_ * sizeof(T));
    parallel_ranges(panels_.size(), panel_size_, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        panels_[i] =
            table_.pack(b.from(0, i * columns_), depth, std::min(columns_, width - i * columns_),
                        static_cast<T*>(memory_.data()) + i * panel_size_);
      }
    });
  }

  // c = a @ b + bias, for contiguous rows of `a`. The panels are taken forwards and backwards in
  // turn, so that a step starts with those that the step before left in the cache.
  void multiply(Matrix<T> a, Index rows, const T* bias, Rows<T> c, Index time) const {
    if (panels_.empty()) return table_.plain.thin_product({rows, width_, depth_, a, b_, bias, c});
    const Index count = Index(panels_.size()), step = time % 2 ? -1 : 1;
    const bool is_far = count * panel_size_ * sizeof(T) > 256 << 10;
    for (Index done = 1, i = time % 2 ? count - 1 : 0; done <= count; ++done, i += step) {
      const Index j = i * columns_;
      Upcoming<T> next{};
      if (is_far && done < count)
        next = {{panels_[i + step].data, 0, 1}, 1, panels_[i + step].step};
      table_.packed_product(a, rows, depth_, panels_[i], std::min(columns_, width_ - j),
                            {bias ? bias + j : nullptr, 0, 1}, c.from(0, j), next);
    }
  }

 private:
  const Products<T>& table_;
  const Matrix<T> b_;
  const Index depth_, width_, columns_ = table_.tile_columns;
  const Index panel_size_ = table_.packed_size(depth_, std::min(columns_, width_));
  std::vector<Panels<T>> panels_;
  Buffer memory_;
};

// How many parts a cell's state has, how many gates it has, and how many it saves.
struct Kind {
  std::string name;
  Index parts, gates, saved;

  static Kind of(const std::string& name) {
    if (name == "lstm") return {name, 2, 4, 4};
    if (name == "gru") return {name, 1, 3, 4};
    require(name == "tanh" || name == "relu", "recurrent: bad cell");
    return {name, 1, 1, 1};
  }
};

// The sizes of a run, whose arrays are all contiguous.
template <class T>
struct Sequences {
  const Array initial, states;
  const Kind kind;
  const Index parts = states.size(0), batch = states.size(1), length = states.size(2);
  const Index width = states.size(3), rows = kind.gates * width, saved = kind.saved * width;
  const Cell<T>& cell = kind.name == "lstm"   ? loops<T>().lstm
                        : kind.name == "gru"  ? loops<T>().gru
                        : kind.name == "tanh" ? loops<T>().tanh_rnn
                                              : loops<T>().relu_rnn;

  // Row i of this is a part of example i's state after `time`, or for -1 before any.
  Matrix<T> state(Index part, Index time) const {
    if (time < 0) return {initial.data<T>() + part * batch * width, width, 1};
    return {states.data<T>() + (part * batch * length + time) * width, length * width, 1};
  }

  template <class Task>
  void share_examples(const Task& task) const {
    const Index count = std::min<Index>(thread_count(), batch);
    parallel_for(count, double(batch) * length * rows * (4 + width / 12.0),
                 [&](Index i) { task(batch * i / count, batch * (i + 1) / count); });
  }
};

// Gives the shape of the states.
Dims checked(const Kind& kind, const Array& initial, const Array& weight, Index length) {
  require(initial.rank() == 3 && initial.size(0) == kind.parts &&
              weight.shape() == Dims{kind.gates * initial.size(2), initial.size(2)},
          "recurrent: bad shapes");
  return {initial.size(0), initial.size(1), length, initial.size(2)};
}

}  // namespace

Results recurrent(Precision precision, const Array& seen, const Array& initial, const Array& weight,
                  const Optional& bias, const std::string& cell) {
  const Kind kind = Kind::of(cell);
  const Dims shape = checked(kind, initial, weight, seen.size(-2));
  require(seen.shape() == Dims{shape[1], shape[2], weight.size(0)} &&
              (!bias || bias->shape() == Dims{weight.size(0)}),
          "recurrent: bad shapes");
  if (seen.count() == 0) return std::nullopt;
  return with_float_type(common_dtype(seen, initial, weight, bias), [&](auto zero) {
    using T = decltype(zero);
    const Arrays out{Array::result(shape, seen.dtype()),
                     Array::result({shape[1], shape[2], kind.saved * shape[3]}, seen.dtype())};
    const Array inputs = contiguous(seen), weights = contiguous(weight);
    const Optional offsets = contiguous(bias);
    const Sequences<T> s{contiguous(initial), out[0], kind};
    const Factor<T> factor(precision, weights.matrix<T>().transposed(), s.width, s.rows, s.batch);

    s.share_examples([&](Index begin, Index end) {
      for (Index time = 0; time < s.length; ++time) {
        const Rows<T> gates{out[1].data<T>() + time * s.saved, s.length * s.saved};
        factor.multiply(s.state(0, time - 1).from(begin, 0), end - begin,
                        offsets ? offsets->data<T>() : nullptr, gates.from(begin, 0), time);
        for (Index i = begin; i < end; ++i) {
          const Index step = i * s.length + time, last = (s.parts - 1) * s.batch * s.length;
          s.cell.forward({s.width, inputs.data<T>() + step * s.rows,
                          s.state(s.parts - 1, time - 1).from(i, 0).data, gates.from(i, 0).data,
                          out[0].data<T>() + step * s.width,
                          out[0].data<T>() + (last + step) * s.width});
        }
      }
    });
    return out;
  });
}

Results recurrent_backward(Precision precision, const Array& grad, const Array& initial,
                           const Array& weight, const Array& states, const Array& gates,
                           const std::string& cell) {
  const Kind kind = Kind::of(cell);
  const Dims shape = checked(kind, initial, weight, states.size(-2));
  require(states.shape() == shape && grad.shape() == shape &&
              gates.shape() == Dims{shape[1], shape[2], kind.saved * shape[3]},
          "recurrent: bad shapes");
  if (states.count() == 0) return std::nullopt;
  return with_float_type(common_dtype(grad, initial, weight, states, gates), [&](auto zero) {
    using T = decltype(zero);
    const Sequences<T> s{contiguous(initial), contiguous(states), kind};
    Arrays out{zeroed(Array::result(initial.shape(), grad.dtype()))};
    while (Index(out.size()) < (cell == "gru" ? 3 : 2)) {
      out.push_back(Array::result({s.batch, s.length, s.rows}, grad.dtype()));
    }
    const Array terms = contiguous(grad), saved = contiguous(gates), weights = contiguous(weight);
    const Factor<T> factor(precision, weights.matrix<T>(), s.rows, s.width, s.batch);
    const auto carried = [&](Index part, Index i) {
      return out[0].data<T>() + (part * s.batch + i) * s.width;
    };

    s.share_examples([&](Index begin, Index end) {
      Scratch scratch;
      T* const product = scratch.take<T>((end - begin) * s.width);
      for (Index time = s.length - 1; time >= 0; --time) {
        for (Index i = begin; i < end; ++i) {
          const Index step = i * s.length + time, last = s.parts - 1;
          for (Index part = 0; part < s.parts; ++part) {
            const T* const term = terms.data<T>() + (part * s.batch * s.length + step) * s.width;
            loops<T>().add_into(carried(part, i), term, s.width);
          }
          s.cell.backward({s.width, saved.data<T>() + step * s.saved,
                           s.state(last, time - 1).from(i, 0).data,
                           s.state(last, time).from(i, 0).data, carried(0, i), carried(last, i),
                           out[1].data<T>() + step * s.rows, out.back().data<T>() + step * s.rows});
        }
        const Matrix<T> of_recalled{out.back().data<T>() + time * s.rows, s.length * s.rows, 1};
        factor.multiply(of_recalled.from(begin, 0), end - begin, nullptr, {product, s.width}, time);
        loops<T>().add_into(carried(0, begin), product, (end - begin) * s.width);
      }
    });
    return out;
  });
}

}  // namespace sg
