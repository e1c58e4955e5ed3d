// A snapshot's checksum and finiteness scan on the CPU.
#pragma once

#include <cstdint>
#include <string_view>

#include "checkpoint/snapshot/word_sum.h"
#include "proto/state.pb.h"

namespace relight {

// The `mask` of word_sum.h; 0 for a type that is always finite.
uint64_t NonFiniteMask(pb::DType dtype);

// Scans `bytes` bytes at `from`, and copies them to `to` unless that is null. For a piece of an
// entry, `offset` is where it begins, a multiple of 8; the pieces' sums add up to the entry's.
Scan CopyAndScan(const void* from, void* to, uint64_t bytes, uint64_t mask, uint64_t offset = 0);

inline uint64_t Checksum(std::string_view bytes, uint64_t offset = 0) {
  return CopyAndScan(bytes.data(), nullptr, bytes.size(), 0, offset).sum;
}

}  // namespace relight
