#include "checkpoint/snapshot/checksum.h"

#include <algorithm>
#include <cstring>

namespace relight {
namespace {

// Small enough to stay in the cache between the copy and the scan.
constexpr uint64_t kPieceBytes = 64 << 10;

#if defined(__SANITIZE_THREAD__) || defined(__clang__)
#define RELIGHT_VECTORIZED
#else
#define RELIGHT_VECTORIZED __attribute__((target_clones("avx2", "default"), optimize("O3")))
#endif

RELIGHT_VECTORIZED Scan ScanWords(const char* words, uint64_t count, uint64_t key, uint64_t mask) {
  uint64_t sum = 0;
  uint64_t carries = 0;
  for (uint64_t i = 0; i < count; ++i, key += kKeyStep) {
    uint64_t word = 0;
    __builtin_memcpy(&word, words + i * 8, 8);
    sum += WordTerm(word, key);
    carries |= Carries(word, mask);
  }
  return {sum, NonFinite(carries, mask)};
}

}  // namespace

uint64_t NonFiniteMask(pb::DType dtype) {
  switch (dtype) {
    case pb::F64:
      return 0x7ff0000000000000;
    case pb::F32:
      return 0x7f8000007f800000;
    case pb::BF16:
      return 0x7f807f807f807f80;
    case pb::F16:
      return 0x7c007c007c007c00;
    case pb::F8_E5M2:
      return 0x7c7c7c7c7c7c7c7c;
    case pb::F8_E4M3:  // It has no infinity, and one NaN of each sign.
      return 0x7f7f7f7f7f7f7f7f;
    default:
      return 0;
  }
}

Scan CopyAndScan(const void* from, void* to, uint64_t bytes, uint64_t mask, uint64_t offset) {
  Scan total{};
  const auto add = [&](const char* words, uint64_t count, uint64_t at) {
    const Scan scan = ScanWords(words, count, ((offset + at) / 8 + 1) * kKeyStep, mask);
    total.sum += scan.sum;
    total.non_finite |= scan.non_finite;
  };
  for (uint64_t at = 0; at < bytes; at += kPieceBytes) {
    const uint64_t size = std::min(kPieceBytes, bytes - at);
    const char* piece = static_cast<const char*>(from) + at;
    // The copy is what gets scanned, so the sum is true of it whatever happens to the original.
    if (to != nullptr)
      piece = static_cast<char*>(std::memcpy(static_cast<char*>(to) + at, piece, size));
    add(piece, size / 8, at);
    if (const uint64_t rest = size % 8) {
      char last[8] = {};
      std::memcpy(last, piece + size - rest, rest);
      add(last, 1, at + size - rest);
    }
  }
  return total;
}

}  // namespace relight
