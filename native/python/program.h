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
    steps_.emplace_back(
        kernel == kernel_table().end() ? Instruction() : kernel->second.bind(arguments),
        held(outputs));
    return bool(steps_.back().first);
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
      while (start < steps_.size() && steps_[start].first &&
             steps_[start].first(steps_[start].second))
        ++start;
      for (std::size_t i = 0; start >= steps_.size() && i < results.size(); ++i)
        copy_into(results[i], results_[i]);
    }
    return start < steps_.size() ? nb::int_(start) : to_python(results);
  }

 private:
  Arrays held(const nb::tuple& arrays) {
    objects_.append(arrays);
    return nb::cast<Arrays>(arrays);
  }

  nb::list objects_;  // which own the memory that the arrays borrow
  const Arrays slots_, results_;
  std::vector<std::pair<Instruction, Arrays>> steps_;
};

}  // namespace sg
