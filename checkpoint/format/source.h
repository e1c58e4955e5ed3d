// How bytes enter and leave a checkpoint: a chunk at a time, through a bounded buffer.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "checkpoint/fs/staging.h"

namespace relight {

// Pieces begin at multiples of this within their entry, and only an entry's last is shorter.
inline constexpr uint32_t kChunkBytes = 1 << 20;

// Gives a save its bytes. Called on the saving thread. An error ends the save and is returned as
// it is.
class Source : public Staging {
 public:
  // Fills `into` from `offset` of the state's entry number `entry`, by the end of the next Await.
  // Each entry is read once, whole, at rising offsets, before the next one; the entries come in any
  // order. Aliases and empty entries are not read.
  virtual absl::Status Read(int entry, uint64_t offset, absl::Span<char> into) = 0;

  // Called after the last Read and Await. An error vetoes the commit.
  virtual absl::Status Finish() { return absl::OkStatus(); }
};

// Takes verified bytes, on the reading thread. Each entry's come at rising offsets; the entries
// come in any order, and empty ones do not come. An error ends the read and is returned as it is.
using Sink = absl::FunctionRef<absl::Status(int entry, uint64_t offset, std::string_view bytes)>;

}  // namespace relight
