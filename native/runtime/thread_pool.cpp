#include "runtime/thread_pool.h"

#include <Python.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

namespace sg {
namespace {

// Long enough to bridge the Python between two kernels of one step.
constexpr std::chrono::microseconds kSpinTime{1000};

// One turn of a waiting loop. Now and then it offers the core to a thread that has work.
void relax(unsigned turn) {
  if (turn % 256 == 255) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Each thread starts on a share of the tasks that is its own, so that kernel after kernel it works
// on the same part of an array, in its own cache. Then it helps with the other shares.
class Job {
 public:
  Job(Index count, int threads, void (*task)(const void*, Index), const void* context)
      : share_count_(std::min(threads, kMaxShares)), task_(task), context_(context) {
    for (int i = 0; i < share_count_; ++i) {
      shares_[i].next = count * i / share_count_;
      shares_[i].end = count * (i + 1) / share_count_;
    }
  }

  void drain(int thread) noexcept {
    try {
      for (int i = 0; i < share_count_; ++i) {
        Share& share = shares_[(thread + i) % share_count_];
        for (Index index;
             (index = __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED)) < share.end;) {
          task_(context_, index);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static constexpr int kMaxShares = 64;
  struct alignas(64) Share {
    Index next, end;
  };

  Share shares_[kMaxShares];
  const int share_count_;
  void (*const task_)(const void*, Index);
  const void* const context_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

// The caller works too, and never waits for a worker that has not begun: a sleeping or
// descheduled worker costs only its help.
class Pool {
 public:
  void run(Job& job, int threads) {
    // While another Python thread has the workers, this one works alone.
    std::unique_lock<std::mutex> turn(owner_, std::try_to_lock);
    if (!turn) return job.drain(0);
    if (threads != threads_) restart(threads);

    job_ = &job;
    announce();
    job.drain(0);
    job_ = nullptr;
    for (unsigned i = 0; working_ > 0; ++i) relax(i);
  }

 private:
  void restart(int threads) {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
    stopping_ = false;
    threads_ = threads;
    try {
      for (int i = 1; i < threads; ++i) {
        workers_.emplace_back([this, i, seen = epoch_.load()] { work(i, seen); });
      }
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that started share the work.
    }
  }

  void announce() {
    ++epoch_;
    if (sleeping_ > 0) {
      std::lock_guard<std::mutex> lock(sleep_);
      wake_.notify_all();
    }
  }

  void work(int thread, unsigned seen) {
    while (true) {
      wait_for_news(seen);
      seen = epoch_;
      if (stopping_) return;
      ++working_;  // before reading the job, so that the caller cannot leave while it is in use
      if (Job* job = job_) job->drain(thread);
      --working_;
    }
  }

  void wait_for_news(unsigned seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (unsigned i = 0; epoch_ == seen; ++i) {
      relax(i);
      if (i % 64 == 63 && std::chrono::steady_clock::now() > deadline) {
        std::unique_lock<std::mutex> lock(sleep_);
        ++sleeping_;
        wake_.wait(lock, [&] { return epoch_ != seen; });
        --sleeping_;
      }
    }
  }

  std::mutex owner_, sleep_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
  int threads_ = 1;
  std::atomic<Job*> job_{nullptr};
  std::atomic<unsigned> epoch_{0};
  std::atomic<int> working_{0}, sleeping_{0};
  std::atomic<bool> stopping_{false};
};

// A pool is never destroyed: its workers may outlive `main`.
std::atomic<int> wanted_threads{1};
Pool* pool = new Pool();
thread_local bool has_released_gil = false;
thread_local std::optional<std::vector<std::vector<double>>> task_times;

// A forked child has none of the workers, and perhaps a held lock. It abandons the pool.
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = new Pool(); });

}  // namespace

int thread_count() { return wanted_threads; }

void set_thread_count(int count) {
  if (count < 1) throw std::invalid_argument("set_num_threads: the count must be at least 1");
  wanted_threads = count;
}

WithoutGil::WithoutGil()
    : state_(std::exchange(has_released_gil, true) ? nullptr : PyEval_SaveThread()) {}

WithoutGil::~WithoutGil() {
  if (!state_) return;
  has_released_gil = false;
  // Through a pointer, so that no compiler takes the call for one that cannot unwind.
  void (*volatile restore)(PyThreadState*) = PyEval_RestoreThread;
  try {
    restore(static_cast<PyThreadState*>(state_));
  } catch (...) {
    // At exit, Python ends a daemon thread here by unwinding it, which would abort the process
    // or free arrays without the GIL. The thread waits for the end instead.
    while (true) pause();
  }
}

void start_timing_tasks() { task_times.emplace(); }

std::vector<std::vector<double>> stop_timing_tasks() {
  return std::exchange(task_times, std::nullopt).value_or(std::vector<std::vector<double>>());
}

void run_tasks(Index count, void (*task)(const void*, Index), const void* context) {
  if (task_times) {
    std::vector<double>& seconds = task_times->emplace_back(count);
    for (Index i = 0; i < count; ++i) {
      const auto start = std::chrono::steady_clock::now();
      task(context, i);
      seconds[i] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    return;
  }
  const int threads = wanted_threads;
  Job job(count, threads, task, context);
  {
    const WithoutGil released;
    pool->run(job, threads);
  }
  job.rethrow();
}

}  // namespace sg
