// The heart of a stand-in for the CUDA driver: work runs later, on another thread, and a fault
// stops all that is queued behind it.
#pragma once

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

namespace relight::fake_gpu {

enum class Memory { kPageable, kPinned, kDevice };

class Engine {
 public:
  static Engine& Get();

  // All streams share one queue, which is one of the orders that a GPU may choose.
  CUresult Queue(CUstream stream, std::function<void()> work);
  CUresult Query(CUstream stream);
  CUresult Synchronize(CUstream stream);
  CUresult SynchronizeAll();

  void Fault(CUresult error) { error_ = error; }
  CUresult error() const { return error_; }

  void Add(CUdeviceptr start, size_t bytes, Memory kind);
  void Remove(CUdeviceptr start);
  Memory KindOf(CUdeviceptr address, CUdeviceptr* start = nullptr, size_t* bytes = nullptr);
  size_t DeviceBytes();
  // Faults unless the GPU can reach all of the range.
  bool Reach(CUdeviceptr start, size_t bytes);

 private:
  Engine();
  [[noreturn]] void Work();

  std::atomic<CUresult> error_ = CUDA_SUCCESS;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  uint64_t queued_ = 0;
  uint64_t done_ = 0;
  std::map<CUstream, uint64_t> last_of_stream_;
  std::map<CUdeviceptr, std::pair<size_t, Memory>> ranges_;
};

// Does on the CPU what Relight's kernel of this name does. Copies the arguments at once.
std::function<void()> BindKernel(const char* name, void** arguments);

}  // namespace relight::fake_gpu
