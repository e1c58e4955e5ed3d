// The trainer's updates. They give the same bits on a CPU and a GPU, and never forget a wrong bit.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>

namespace relight::test {

__host__ __device__ inline uint32_t Mix(uint32_t bits) {
  bits = (bits ^ (bits >> 16)) * 0x9e3779b1U;
  return (bits ^ (bits >> 13)) * 0x85ebca6bU;
}

__host__ __device__ inline uint8_t Updated(uint8_t value, uint32_t seed, uint32_t index) {
  return value * 5 + (Mix(seed + index) >> 24);
}

// NaN and infinity stay, as in real training.
__host__ __device__ inline float Updated(float value, uint32_t seed, uint32_t index) {
  constexpr uint32_t kExponent = 0x7f800000;
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  if ((bits & kExponent) == kExponent) return value;
  return static_cast<float>(Mix(bits ^ Mix(seed + index)) >> 8);
}

struct Region {
  void* data;
  int64_t count;
  bool floats;  // Otherwise bytes.

  size_t bytes() const { return count * (floats ? sizeof(float) : 1); }

  __host__ __device__ void Update(int64_t index, uint32_t seed) const {
    if (floats) {
      float& value = static_cast<float*>(data)[index];
      value = Updated(value, seed, index);
    } else {
      uint8_t& value = static_cast<uint8_t*>(data)[index];
      value = Updated(value, seed, index);
    }
  }
};

}  // namespace relight::test
