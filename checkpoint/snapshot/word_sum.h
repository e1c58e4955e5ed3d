// The arithmetic of a snapshot's checksum and finiteness scan, shared by the CPU and the GPU.
//
// An entry's checksum is the sum of a term for each 8-byte word, the last padded with zeros. A sum
// lets thousands of threads work in any order, which a CRC does not; keying each term by its
// position catches words that moved.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define RELIGHT_ANYWHERE __host__ __device__ __forceinline__
#else
#define RELIGHT_ANYWHERE inline
#endif

namespace relight {

// What a pass over some bytes found.
struct Scan {
  uint64_t sum;
  uint64_t non_finite;  // 0 if every number is finite.
};

// The key of word i is (i + 1) times this.
constexpr uint64_t kKeyStep = 0x9e3779b97f4a7c15;

RELIGHT_ANYWHERE uint64_t WordTerm(uint64_t word, uint64_t key) {
  const uint64_t keyed = word ^ key;
  return (keyed & 0xffffffff) * (keyed >> 32) + ((word << 32) | (word >> 32));
}

// `mask` has the bits that are all set in a non-finite number, for each number in a word. Adding
// one to such a field carries into the bit above it, which no finite number does.
RELIGHT_ANYWHERE uint64_t Carries(uint64_t word, uint64_t mask) {
  return (word & mask) + (mask & ~(mask << 1));
}

// Takes the OR of any number of Carries.
RELIGHT_ANYWHERE uint64_t NonFinite(uint64_t carries, uint64_t mask) {
  return carries & (mask << 1) & ~mask;
}

}  // namespace relight
