// Work that waits without blocking the loop, written as a list.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "recovery/loop/event_loop.h"

namespace relight {

// Called exactly once: at once, or later from the loop.
using Done = std::function<void(absl::Status)>;
using Step = std::function<void(const Done&)>;

// Ends at the first step that fails.
void InOrder(std::vector<Step> steps, const Done& done);

// Runs the loop until `step` is done. Not for a callback.
absl::Status RunToEnd(EventLoop& loop, const Step& step);

// A callback for a StatusOr, which hands a value to `use` and then tells `done`.
template <typename Use>
auto WithValue(Done done, Use use) {
  return [done = std::move(done), use = std::move(use)](auto result) {
    if (result.ok()) use(*result);
    done(result.status());
  };
}

}  // namespace relight
