// The one pool that runs every kernel.
#pragma once

#include <algorithm>
#include <vector>

#include "simd/table.h"

namespace sg {

int thread_count();
void set_thread_count(int count);

// Work is counted in elements of a cheap elementwise loop. Below this much, waking another
// thread costs more than it saves.
constexpr Index kParallelWork = 48 << 10;

inline Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// Releases the GIL for as long as it lives, unless an outer one has.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  void* const state_;
};

void run_tasks(Index count, void (*task)(const void* context, Index index), const void* context);

// For benchmarks. Between these two, this thread runs all its tasks itself, cut as for
// `thread_count` threads. The second gives the seconds of each task of each parallel job.
void start_timing_tasks();
std::vector<std::vector<double>> stop_timing_tasks();

// Calls task(i) for each i below `count`, in any order, on any thread. Tasks may run without
// the GIL, and must start none themselves. A kernel cuts its tasks so that who runs them changes
// no result.
template <class Task>
void parallel_for(Index count, double work, const Task& task) {
  if (work < kParallelWork) {
    for (Index i = 0; i < count; ++i) task(i);
    return;
  }
  run_tasks(count, [](const void* f, Index i) { (*static_cast<const Task*>(f))(i); }, &task);
}

// Calls task(begin, end) on ranges that cover `count` items, of `cost` work each.
template <class Task>
void parallel_ranges(Index count, Index cost, const Task& task) {
  const Index grain = std::max<Index>(1, (16 << 10) / std::max<Index>(cost, 1));
  parallel_for(ceil_div(count, grain), double(count) * cost,
               [&](Index i) { task(i * grain, std::min(count, (i + 1) * grain)); });
}

}  // namespace sg
