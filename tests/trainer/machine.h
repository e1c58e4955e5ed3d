// Where the test trainer computes: on the CPU, or on the stand-in for a GPU.
#pragma once

#include <cstddef>
#include <functional>

struct CUstream_st;

class Machine {
 public:
  explicit Machine(bool gpu);

  CUstream_st* stream() const { return stream_; }
  void* Allocate(size_t bytes) const;  // Zeroed.
  void Queue(std::function<void()> work) const;
  int Synchronize() const;  // Gives CUDA's error.
  void QueueIllegalAccess() const;

 private:
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const;

  void* find_ = nullptr;
  CUstream_st* stream_ = nullptr;
};
