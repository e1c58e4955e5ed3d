// Turns a state into a checkpoint, on any thread.
#pragma once

#include "checkpoint/store/store.h"
#include "runtime/cuda/gpu.h"
#include "runtime/state/view.h"

namespace relight {

// Writes a checkpoint, with this machine's name in its environment. DataLoss if the bytes do
// not match the view's sums; other errors have kind kStorage.
absl::Status WriteCheckpoint(Store& store, const pb::History& history, StateView view, Gpu* gpu);
absl::Status WriteFrozenSet(Store& store, uint64_t id, const StateView& view, Gpu* gpu);

}  // namespace relight
