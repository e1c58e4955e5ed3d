// Copies a snapshot from the GPU to the host. For any thread; the slots must be held.
#pragma once

#include <functional>

#include "runtime/slots/slot.h"

namespace relight {

// Waits for the mark of a snapshot that is queued. Aborted if none will come.
absl::Status AwaitMark(const Slot& slot, const std::function<bool()>& go_on);

// From a device slot into a prepared host slot, which it commits. The sums go along unchecked.
absl::Status CopyToHost(const Slot& from, Slot& to, Gpu& gpu);

}  // namespace relight
