// Where model.cc computes: on the CPU, or on the stand-in for a GPU.
#pragma once

#include <dlfcn.h>

#include <memory>

#include "relight/relight.hpp"

namespace relight::test {

class Machine {
 public:
  explicit Machine(bool gpu) {
    if (!gpu) return;
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr) throw std::runtime_error(dlerror());
    find_ = reinterpret_cast<decltype(find_)>(dlsym(driver, "cuGetProcAddress_v2"));
    Call("cuStreamCreate", &stream_);
  }

  CUstream_st* stream() const { return stream_; }

  // Zeroed. Not inlined, so that tools/sanitize.sh can excuse the leak by name.
  [[gnu::noinline]] void* Allocate(size_t bytes) const {
    if (find_ == nullptr) return std::calloc(1, bytes);
    void* memory = nullptr;
    if (Call("cuMemAlloc", &memory, bytes) == 2)
      throw std::runtime_error("CUDA error: out of memory");
    return memory;
  }

  void Queue(std::function<void()> work) const {
    if (find_ == nullptr) return work();
    using Work = std::function<void()>;
    void (*call)(Work*) = [](Work* kept) { (*std::unique_ptr<Work>(kept))(); };
    Call("cuLaunchHostFunc", stream_, call, new Work(std::move(work)));
  }

  void QueueIllegalAccess() const { Call("cuStreamWriteValue32", stream_, 16UL, 1U, 0U); }
  // Gives CUDA's error.
  int Synchronize() const { return find_ == nullptr ? 0 : Call("cuStreamSynchronize", stream_); }

 private:
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    int (*function)(Arguments...) = nullptr;
    find_(name, &function, 0, 0, nullptr);
    return function(arguments...);
  }

  int (*find_)(const char*, void*, int, uint64_t, void*) = nullptr;
  CUstream_st* stream_ = nullptr;
};

}  // namespace relight::test
