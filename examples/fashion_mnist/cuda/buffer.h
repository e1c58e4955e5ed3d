// Owned GPU memory.
#pragma once

#include <cstdint>

#include "relight/cuda.hpp"

namespace fashion_mnist {

// `count` elements, not initialized. It converts to a pointer.
template <typename T>
class Buffer {
 public:
  explicit Buffer(int64_t count) {
    if (count > 0) RELIGHT_CHECK(cudaMalloc(reinterpret_cast<void**>(&data_), count * sizeof(T)));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { cudaFree(data_); }

  operator T*() const { return data_; }  // NOLINT(google-explicit-constructor)

 private:
  T* data_ = nullptr;
};

}  // namespace fashion_mnist
