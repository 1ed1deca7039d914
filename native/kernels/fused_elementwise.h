// Runs elementwise functions one after another on a block small enough for the L1 cache, so that
// memory is passed over once. A single operation is a formula of one step.
#pragma once

#include "runtime/array.h"
#include "runtime/isa.h"
#include "runtime/scratch.h"

namespace sg {

// Columns are summed this many rows at a time, in a formula or not, so that both round alike.
constexpr Index kColumnLength = 32;

// Values are numbered: first the inputs, and then the result of each step.
struct Step {
  // A result is dropped, stored, or summed: over everything, over the last `period` elements, or
  // over everything but those.
  enum Use { kNone, kStored, kTotal, kRowSums, kColumnSums };

  int function;  // a position in `Loops::elementwise`
  int operands[3];
  double constant;
  Use use;
  int slot = 0;  // the block of scratch that holds the result, which steps far apart share
};

struct Formula {
  static constexpr int kMaxInputs = 16, kMaxSteps = 128;

  std::vector<Step> steps;
  std::vector<std::vector<Index>> shapes;  // of the results, in the order of their steps
  int inputs;
  Index period;
};

// Gives any stretch of a strided, broadcast or boolean array as contiguous floats.
template <class T>
class Reader {
 public:
  void open(const Array& array, const Dims& shape, T* room) {
    array_ = &array;
    room_ = room;
    for (int axis = -shape.rank(); axis < 0; ++axis) {  // axes merge where they step as one
      const Index size = shape[shape.rank() + axis], stride = array.stride(axis);
      if (size == 1) continue;
      if (sizes_.rank() && strides_.back() == stride * size) {
        sizes_.back() *= size;
        strides_.back() = stride;
      } else {
        sizes_.push(size);
        strides_.push(stride);
      }
    }
    if (!sizes_.rank()) {
      sizes_.push(1);
      strides_.push(1);
    }
  }

  // A block that ends with a long row can be read in place.
  Index best_count(Index begin, Index count) const {
    const int last = sizes_.rank() - 1;
    return last && sizes_[last] >= 128 ? std::min(count, sizes_[last] - begin % sizes_[last])
                                       : count;
  }

  Operand<T> read(Index begin, Index count) {
    const int last = sizes_.rank() - 1;
    const Index length = sizes_[last], step = strides_[last];
    for (Index done = 0; done < count;) {
      const Index row = last ? (begin + done) / length : 0;
      const Index column = begin + done - row * length;
      const Index columns = std::min(length - column, count - done);
      Index offset = column * step, rest = row;
      for (int axis = last - 1; axis > 0; rest /= sizes_[axis--]) {
        offset += rest % sizes_[axis] * strides_[axis];
      }
      offset += rest * strides_[0];
      if (columns == count && array_->dtype() != DType::Bool) {
        if (step == 1) return {array_->data<T>() + offset};
        if (step == 0) {
          std::fill_n(room_, kAlignment / sizeof(T), array_->data<T>()[offset]);
          return {room_, 0};
        }
      }
      Index rows = 1;
      if (last && columns == length) {
        rows = std::min((count - done) / length, sizes_[last - 1] - row % sizes_[last - 1]);
      }
      fill(offset, last ? strides_[last - 1] : 0, step, rows, columns, room_ + done);
      done += rows * columns;
    }
    return {room_};
  }

 private:
  void fill(Index offset, Index stride, Index step, Index rows, Index columns, T* to) const {
    if (array_->dtype() != DType::Bool) {
      return loops<T>().copy({array_->data<T>() + offset, stride, step}, rows, columns,
                             {to, columns});
    }
    for (Index i = 0; i < rows; ++i, to += columns) {
      const std::uint8_t* const from = array_->data<std::uint8_t>() + offset + i * stride;
      if (step == 1) loops<T>().from_truth(from, to, columns);
      else
        for (Index j = 0; j < columns; ++j) to[j] = from[j * step] != 0;
    }
  }

  const Array* array_;
  T* room_;
  Dims sizes_, strides_;
};

// One task's run of a formula. `outputs` has an array for each step that is used. That of a total
// has an entry for each task, and that of column sums a row for each kColumnLength. Both start as
// zero.
template <class T>
class FusedLoop {
 public:
  FusedLoop(std::span<const Step> steps, std::span<const Array* const> inputs, const Dims& shape,
            const Array* outputs, Index period = 1, Index task = 0)
      : steps_(steps),
        inputs_(int(inputs.size())),
        outputs_(outputs),
        period_(period),
        task_(task) {
    int slots = 0;
    for (const Step& step : steps) {
      slots = std::max(slots, step.slot + 1);
      sums_rows_ |= step.use == Step::kRowSums;
    }
    block_ = (inputs_ + slots > 6 ? 2048 : 4096) / sizeof(T);
    slots_ = scratch_.take<T>(slots * block_);
    values_ = scratch_.take<Operand<T>>(inputs_ + steps.size());
    for (int i = 0; i < inputs_; ++i) readers_[i].open(*inputs[i], shape, scratch_.take<T>(block_));
  }

  // The elements from `begin` to `end`, counted through the whole shape.
  void run(Index begin, Index end) {
    for (Index count; begin < end; begin += count) {
      count = std::min(block_, end - begin);
      for (int i = 0; i < inputs_; ++i) count = readers_[i].best_count(begin, count);
      // A row that a block holds whole is summed in one piece, and rounds as it does alone.
      if (const Index cut = sums_rows_ ? (begin + count) % period_ : 0; cut < count) count -= cut;
      for (int i = 0; i < inputs_; ++i) values_[i] = readers_[i].read(begin, count);
      const Array* output = outputs_;
      int next = inputs_;
      for (const Step& step : steps_) {
        const bool is_direct = step.use == Step::kStored && output->dtype() != DType::Bool;
        T* const to = is_direct ? output->data<T>() + begin : slots_ + step.slot * block_;
        const int* const from = step.operands;
        table_.elementwise[step.function].loop(values_[from[0]], values_[from[1]], values_[from[2]],
                                               T(step.constant), to, count);
        values_[next++] = {to};
        if (step.use != Step::kNone && !is_direct) deliver(step.use, to, begin, count, *output);
        output += step.use != Step::kNone;
      }
    }
  }

 private:
  void deliver(Step::Use use, const T* x, Index begin, Index count, const Array& out) const {
    if (use == Step::kStored) return table_.to_truth(x, out.data<std::uint8_t>() + begin, count);
    if (use == Step::kTotal) return void(out.data<T>()[task_] += table_.sum.run(x, count));
    for (Index done = 0, piece; done < count; done += piece) {
      const Index row = (begin + done) / period_, column = (begin + done) % period_;
      piece = std::min(count - done, period_ - column);
      if (use == Step::kRowSums) {
        T& sum = out.data<T>()[row];
        sum = (column ? sum : 0) + table_.sum.run(x + done, piece);
      } else {
        table_.add_into(out.data<T>() + row / kColumnLength * period_ + column, x + done, piece);
      }
    }
  }

  const Loops<T>& table_ = loops<T>();
  const std::span<const Step> steps_;
  const int inputs_;
  const Array* const outputs_;
  const Index period_, task_;
  Scratch scratch_;
  bool sums_rows_ = false;
  Index block_;
  T* slots_;
  Operand<T>* values_;
  Reader<T> readers_[Formula::kMaxInputs];
};

inline DType result_dtype(const Step& step, DType dtype) {
  const bool is_truth = loops<float>().elementwise[step.function].gives_truth;
  return is_truth && step.use == Step::kStored ? DType::Bool : dtype;
}

// Checks the steps, and gives each its slot.
void prepare(Formula& formula);
// The shape that they broadcast to, and the dtype of those that are not Bool, if they have one.
std::pair<Dims, DType> together(std::span<const Array* const> inputs);

}  // namespace sg
