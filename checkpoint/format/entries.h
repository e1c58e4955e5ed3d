// What an entry may be, how large it is, and how it is shown. No I/O.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/state.pb.h"

namespace relight {

inline constexpr int kMaxEntries = 1'000'000;
inline constexpr size_t kMaxNameBytes = 4096;
inline constexpr int kMaxDimensions = 32;
inline constexpr uint64_t kMaxStateBytes = uint64_t{1} << 50;

// 0 for a number that is no dtype.
size_t DTypeSize(pb::DType dtype);
// "F32"
std::string DTypeName(pb::DType dtype);

// Checks one entry against the limits, and gives its size in bytes. InvalidArgument otherwise.
absl::StatusOr<uint64_t> CheckEntry(const pb::Entry& entry);

// The size of an entry that passed CheckEntry. That of an alias is its target's.
uint64_t ByteSize(const pb::Entry& entry);

// Checks every entry, that names are unique, and that each alias names an earlier entry of its
// size that is no alias itself. Serves writer and reader alike.
absl::Status CheckState(const pb::State& state);

// The bytes of all entries, counting tied ones once.
uint64_t StoredBytes(const pb::State& state);

// "F32[3,4]", "value I64[]" or "blob of 12 B".
std::string Describe(const pb::Entry& entry);

// A name for a message: in single quotes, printable, and cut short if it is very long.
std::string Quoted(std::string_view name);

}  // namespace relight
