#pragma once

#include <map>
#include <mutex>

namespace gpuops {

// Keeps loaded code for good, since a CUDA graph or a running call may still point into it.
template <class Key, class Value>
class Memo {
 public:
  // No lock is held while it loads: that may wait for a GPU, and the GPU for another's thread.
  template <class Load>
  const Value& get(const Key& key, const Load& load) {
    std::unique_lock lock(mutex_);
    if (const auto found = values_.find(key); found != values_.end()) return found->second;
    lock.unlock();
    Value loaded = load();
    lock.lock();
    return values_.try_emplace(key, std::move(loaded)).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<Key, Value> values_;
};

}  // namespace gpuops
