// All tracked state as a step began, for this process to go back to. Unlike a snapshot it need not
// be of a boundary, and it has the frozen entries too.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "runtime/audit/state_digests.h"

namespace relight {

// For the training thread. Call each method after Gather, with the trainer's streams idle.
class StateCopy {
 public:
  StateCopy();
  ~StateCopy();

  // Takes at most `gpu_room` more bytes of GPU memory, and otherwise host memory.
  // ResourceExhausted if that has no room either.
  absl::Status Take(TrackedState& tracked, Gpu* gpu, uint64_t gpu_room);
  void Free();

  // Its entries, frozen ones too.
  const pb::State& state() const { return state_; }
  // Whether the same entries are tracked now.
  bool Fits(TrackedState& tracked) const;
  // Whether an entry whose name begins with `prefix` has changed, come or gone.
  bool HasChanged(std::string_view prefix, const NamedDigests& now) const;

  // Both give DataLoss if the copy is damaged. PutBack leaves the entries alone that do not fit.
  absl::Status Read(std::string_view name, absl::Span<char> into, Gpu* gpu) const;
  absl::Status PutBack(TrackedState& tracked, Gpu* gpu) const;

 private:
  class Memory;
  struct Copied {
    const pb::Entry* entry;
    Region region;
  };

  absl::Status Provide(uint64_t gpu_bytes, uint64_t host_bytes, Gpu* gpu, uint64_t gpu_room);
  const Copied* Match(const pb::Entry& live) const;

  std::unique_ptr<Memory> for_gpu_;  // For the entries that are on the GPU. It may be host memory.
  std::unique_ptr<Memory> for_host_;
  pb::State state_;
  absl::flat_hash_map<std::string_view, Copied> by_name_;
};

}  // namespace relight
