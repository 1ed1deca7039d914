// One step of one example through an LSTM, a GRU or a plain RNN, less its products.
#pragma once

#include "simd/math.h"

namespace sg::SG_ISA {

// Calls body(get, put) on each vector of a row. Both take an array and the number of a gate in it.
template <class T, class Body>
SG_INLINE void each_unit(Index width, Body body) {
  each_vector<T>(width, [=](Index i, Index lanes) SG_INLINED {
    body([=](const T* x, int gate = 0) SG_INLINED { return load(x + gate * width + i, lanes); },
         [=](T* x, int gate, Vec<T> v) SG_INLINED { store<T>(x + gate * width + i, v, lanes); });
  });
}

template <class T>
struct Lstm {
  using M = Math<T>;
  using V = Vec<T>;

  static void forward(const CellStep<T>& step) {
    each_unit<T>(step.width, [s = step](auto get, auto put) SG_INLINED {
      const auto sum = [=](int n) SG_INLINED { return get(s.seen, n) + get(s.gates, n); };
      const V admit = M::sigmoid(sum(0)), keep = M::sigmoid(sum(1));
      const V news = M::tanh(sum(2)), emit = M::sigmoid(sum(3));
      const V cell = keep * get(s.before) + admit * news;
      put(s.gates, 0, admit);
      put(s.gates, 1, keep);
      put(s.gates, 2, news);
      put(s.gates, 3, emit);
      put(s.output, 0, emit * M::tanh(cell));
      put(s.cell, 0, cell);
    });
  }

  static void backward(const CellStepBack<T>& step) {
    each_unit<T>(step.width, [s = step](auto get, auto put) SG_INLINED {
      const V admit = get(s.gates, 0), keep = get(s.gates, 1);
      const V news = get(s.gates, 2), emit = get(s.gates, 3), squashed = M::tanh(get(s.cell));
      const V of_output = get(s.of_output);
      const V of_cell = get(s.of_cell) + of_output * emit * (T(1) - squashed * squashed);
      put(s.of_recalled, 0, of_cell * news * admit * (T(1) - admit));
      put(s.of_recalled, 1, of_cell * get(s.before) * keep * (T(1) - keep));
      put(s.of_recalled, 2, of_cell * admit * (T(1) - news * news));
      put(s.of_recalled, 3, of_output * squashed * emit * (T(1) - emit));
      put(s.of_output, 0, V{});
      put(s.of_cell, 0, of_cell * keep);
    });
  }
};

template <class T>
struct Gru {
  using M = Math<T>;
  using V = Vec<T>;

  static void forward(const CellStep<T>& step) {
    each_unit<T>(step.width, [s = step](auto get, auto put) SG_INLINED {
      const V reset = M::sigmoid(get(s.seen, 0) + get(s.gates, 0));
      const V keep = M::sigmoid(get(s.seen, 1) + get(s.gates, 1));
      const V recalled = get(s.gates, 2), news = M::tanh(get(s.seen, 2) + reset * recalled);
      put(s.gates, 0, reset);
      put(s.gates, 1, keep);
      put(s.gates, 2, news);
      put(s.gates, 3, recalled);
      put(s.output, 0, news + keep * (get(s.before) - news));
    });
  }

  static void backward(const CellStepBack<T>& step) {
    each_unit<T>(step.width, [s = step](auto get, auto put) SG_INLINED {
      const V reset = get(s.gates, 0), keep = get(s.gates, 1), news = get(s.gates, 2);
      const V of_output = get(s.of_output);
      const V of_news = of_output * (T(1) - keep) * (T(1) - news * news);
      const V of_reset = of_news * get(s.gates, 3) * reset * (T(1) - reset);
      const V of_keep = of_output * (get(s.before) - news) * keep * (T(1) - keep);
      put(s.of_seen, 0, of_reset);
      put(s.of_seen, 1, of_keep);
      put(s.of_seen, 2, of_news);
      put(s.of_recalled, 0, of_reset);
      put(s.of_recalled, 1, of_keep);
      put(s.of_recalled, 2, of_news * reset);
      put(s.of_output, 0, of_output * keep);
    });
  }
};

template <class T, bool IsRelu>
struct Rnn {
  using M = Math<T>;
  using V = Vec<T>;

  static void forward(const CellStep<T>& step) {
    each_unit<T>(step.width, [s = step](auto get, auto put) SG_INLINED {
      const V sum = get(s.seen) + get(s.gates);
      put(s.output, 0, IsRelu ? M::at_least(sum, 0) : M::tanh(sum));
    });
  }

  static void backward(const CellStepBack<T>& step) {
    each_unit<T>(step.width, [s = step](auto get, auto put) SG_INLINED {
      const V out = get(s.cell), of_output = get(s.of_output);
      if constexpr (IsRelu) put(s.of_recalled, 0, out <= T(0) ? V{} : of_output);
      else put(s.of_recalled, 0, of_output * (T(1) - out * out));
      put(s.of_output, 0, V{});
    });
  }
};

}  // namespace sg::SG_ISA
