#include "tests/runtime/fake_gpu/engine.h"

#include "base/thread.h"

namespace relight::fake_gpu {
namespace {

constexpr size_t kQueueDepth = 48;  // How far the host can run ahead.

}  // namespace

Engine& Engine::Get() {
  static auto& engine = *new Engine;
  return engine;
}

Engine::Engine() {
  StartThread("fake-gpu", [this] { Work(); }).detach();
}

CUresult Engine::Queue(CUstream stream, std::function<void()> work) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.size() < kQueueDepth; });
  queue_.push_back(std::move(work));
  last_of_stream_[stream] = ++queued_;
  changed_.notify_all();
  return error_;
}

void Engine::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !queue_.empty(); });
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (error_ == CUDA_SUCCESS) work();
    lock.lock();
    ++done_;
    changed_.notify_all();
  }
}

CUresult Engine::Query(CUstream stream) {
  const std::lock_guard lock(mutex_);
  if (error_ != CUDA_SUCCESS) return error_;
  return last_of_stream_[stream] > done_ ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult Engine::Synchronize(CUstream stream) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&, last = last_of_stream_[stream]] { return done_ >= last; });
  return error_;
}

CUresult Engine::SynchronizeAll() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&, last = queued_] { return done_ >= last; });
  return error_;
}

void Engine::Add(CUdeviceptr start, size_t bytes, Memory kind) {
  const std::lock_guard lock(mutex_);
  ranges_[start] = {bytes, kind};
}

void Engine::Remove(CUdeviceptr start) {
  const std::lock_guard lock(mutex_);
  ranges_.erase(start);
}

Memory Engine::KindOf(CUdeviceptr address, CUdeviceptr* start, size_t* bytes) {
  const std::lock_guard lock(mutex_);
  auto range = ranges_.upper_bound(address);
  if (range == ranges_.begin()) return Memory::kPageable;
  --range;
  if (address - range->first >= range->second.first) return Memory::kPageable;
  if (start != nullptr) *start = range->first;
  if (bytes != nullptr) *bytes = range->second.first;
  return range->second.second;
}

size_t Engine::DeviceBytes() {
  const std::lock_guard lock(mutex_);
  size_t total = 0;
  for (const auto& [start, range] : ranges_)
    total += range.second == Memory::kDevice ? range.first : 0;
  return total;
}

bool Engine::Reach(CUdeviceptr start, size_t bytes) {
  CUdeviceptr begin = 0;
  size_t size = 0;
  for (CUdeviceptr at = start; at < start + bytes; at = begin + size) {
    if (KindOf(at, &begin, &size) != Memory::kPageable) continue;
    Fault(CUDA_ERROR_ILLEGAL_ADDRESS);
    return false;
  }
  return true;
}

}  // namespace relight::fake_gpu
