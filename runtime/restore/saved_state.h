// A state that could be restored, in whichever tier.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/format/reader.h"
#include "runtime/slots/slot.h"

namespace relight {

// An error is kDamaged or kUnavailable, unless no other copy would do better. For one thread.
class SavedState {
 public:
  struct Target {
    int entry;
    Region to;  // Of the entry's size.
  };

  virtual ~SavedState() = default;
  virtual const pb::State& state() const = 0;
  virtual absl::Status Verify() = 0;
  // Copies, and verifies what it copied. `gpu` may be null if no target is on one.
  virtual absl::Status Load(const std::vector<Target>& targets, Gpu* gpu) = 0;
  // For a rescued snapshot: frees the GPU memory of what has been loaded. From then on such an
  // entry loads only into memory that still has its bytes.
  virtual void ReleaseLoaded() {}
};

// Has `read` put bytes of its entries into `places`, which are by entry, and waits for them.
absl::Status ReadInto(const std::vector<const Region*>& places, Gpu* gpu,
                      absl::FunctionRef<absl::Status(Sink, Staging&)> read);

// The slot must outlive the result.
absl::StatusOr<std::unique_ptr<SavedState>> OpenSnapshot(const Slot& slot);
// A rank's own entries, and with `first` the replicated ones that rank 0 wrote.
std::unique_ptr<SavedState> OpenCheckpoint(Reader own, std::optional<Reader> first = std::nullopt);

}  // namespace relight
