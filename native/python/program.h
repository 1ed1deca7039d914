// A list of kernels whose arguments and results have their places in memory already.
#pragma once

#include "python/binding.h"
#include "runtime/thread_pool.h"

namespace sg {

class Program {
 public:
  // A run copies its inputs into `slots`, and gives copies of `results`.
  Program(const nb::tuple& slots, const nb::tuple& results)
      : slots_(held(slots)), results_(held(results)) {}

  // Gives whether there is a native kernel for it.
  bool add(const std::string& name, const nb::tuple& arguments, const nb::tuple& outputs) {
    const auto kernel = kernel_table().find(name);
    objects_.append(arguments);
    steps_.push_back(
        {kernel == kernel_table().end() ? Instruction() : kernel->second.bind(arguments),
         held(outputs)});
    return bool(steps_.back().run);
  }

  // The last output of this step is that result, and no step reads it. So the kernel can write to
  // the caller's memory, which spares a copy.
  void write_directly(std::size_t step, std::size_t result) {
    require(step < steps_.size() && result < results_.size() && !steps_[step].outputs.empty() &&
                steps_[step].outputs.back().contiguous() && results_[result].contiguous() &&
                steps_[step].outputs.back().data<char>() == results_[result].data<char>() &&
                steps_[step].outputs.back().dtype() == results_[result].dtype() &&
                steps_[step].outputs.back().count() == results_[result].count(),
            "replay: bad result");
    steps_[step].result = result;
  }

  // Runs from the kernel `start`, and gives the results. Or it gives the position of a kernel that
  // is not native, or declined: the caller runs that one, and goes on from the next.
  nb::object run(std::size_t start, const Arrays& inputs) const {
    require(start || inputs.size() == slots_.size(), "replay: bad inputs");
    Arrays results;
    {
      const WithoutGil released;
      for (std::size_t i = 0; !start && i < slots_.size(); ++i) {
        require(inputs[i].shape() == slots_[i].shape() &&
                    inputs[i].item_size() == slots_[i].item_size(),
                "replay: bad inputs");
        copy_into(slots_[i], inputs[i]);
      }
      for (const Array& result : results_) results.push_back(result.empty_like());  // this may fail
      std::vector<bool> is_written(results.size());
      for (; start < steps_.size() && steps_[start].write_to(results); ++start) {
        if (const auto result = steps_[start].result) is_written[*result] = true;
      }
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (start >= steps_.size() && !is_written[i]) copy_into(results[i], results_[i]);
        if (start < steps_.size() && is_written[i])
          copy_into(results_[i], results[i]);  // for later
      }
    }
    return start < steps_.size() ? nb::int_(start) : to_python(results);
  }

 private:
  struct Step {
    Instruction run;
    Arrays outputs;
    std::optional<std::size_t> result = {};

    bool write_to(const Arrays& results) const {
      if (!run || !result) return run && run(outputs);
      Arrays own = outputs;
      own.back() = results[*result].reshaped(outputs.back().shape());
      return run(own);
    }
  };

  Arrays held(const nb::tuple& arrays) {
    objects_.append(arrays);
    return nb::cast<Arrays>(arrays);
  }

  nb::list objects_;  // which own the memory that the arrays borrow
  const Arrays slots_, results_;
  std::vector<Step> steps_;
};

}  // namespace sg
