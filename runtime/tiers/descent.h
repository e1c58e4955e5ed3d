// How a state moves down a tier. For any thread; the slots must be held.
#pragma once

#include <functional>
#include <string>

#include "checkpoint/store/store.h"
#include "runtime/tiers/slot.h"

namespace relight {

// Waits for the mark of a snapshot that is queued. Aborted if none will come.
absl::Status AwaitMark(const Slot& slot, const std::function<bool()>& go_on);

// From a device slot into a prepared host slot, which it commits. The sums go along unchecked.
absl::Status CopyToHost(const Slot& from, Slot& to, Gpu& gpu);

// Writes a checkpoint, with this machine's name in its environment. DataLoss if the bytes do
// not match the view's sums; other errors have kind kStorage.
absl::Status WriteCheckpoint(Store& store, const pb::History& history, StateView view, Gpu* gpu);
absl::Status WriteCheckpoint(Store& store, const pb::History& history, const Slot& slot);

}  // namespace relight
