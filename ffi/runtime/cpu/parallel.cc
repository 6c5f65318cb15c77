#include "runtime/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "numeric/portable.h"
#include "runtime/cpu/float_environment.h"

namespace gpuops::cpu {
namespace {

// The caller works too, and waits only for tasks that are already running. So a busy pool cannot
// deadlock it. A helper that starts late finds nothing left, but may outlive the call.
class Tasks {
 public:
  Tasks(int64_t count, std::function<void(int64_t)> body) : count_(count), body_(std::move(body)) {}

  void work() {
    int64_t done = 0;
    for (int64_t task = next_++; task < count_; task = next_++, ++done) {
      try {
        body_(task);
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
    }
    const std::scoped_lock lock(mutex_);
    done_ += done;
    if (done_ == count_) all_done_.notify_one();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    all_done_.wait(lock, [this] { return done_ == count_; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  int64_t count_;
  std::function<void(int64_t)> body_;
  std::atomic<int64_t> next_ = 0;
  std::mutex mutex_;
  std::condition_variable all_done_;
  int64_t done_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

void parallel_for(const ThreadPool& pool, int64_t count, int64_t grain,
                  const std::function<void(int64_t, int64_t)>& body) {
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain) {
    if (count > 0) body(0, count);
    return;
  }
  const int64_t task_count = ceil_div(count, grain);
  const auto tasks = std::make_shared<Tasks>(
      task_count, [&](int64_t task) { body(task * grain, std::min(count, (task + 1) * grain)); });
  for (int64_t helper = 1; helper < std::min(pool.thread_count, task_count); ++helper) {
    try {
      pool.schedule([tasks] {
        const ExactFloats exact_floats;
        tasks->work();
      });
    } catch (const std::bad_alloc&) {
      break;  // Earlier helpers are using `body`, so carry on with those.
    }
  }
  tasks->work();
  tasks->wait();
}

}  // namespace gpuops::cpu
