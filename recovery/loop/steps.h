// Work that waits without blocking the loop, written as a list.
#pragma once

#include <functional>
#include <optional>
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

// Calls `start` with a callback for a Result, and runs the loop until that has been called. Not
// for a callback.
template <typename Result = absl::Status, typename Start>
Result RunToEnd(EventLoop& loop, const Start& start) {
  std::optional<Result> result;
  start([&](Result given) { result.emplace(std::move(given)); });
  loop.RunUntil([&] { return result.has_value(); });
  return *std::move(result);
}

// A callback for a StatusOr, which hands a value to `use` and then tells `done`.
template <typename Use>
auto WithValue(Done done, Use use) {
  return [done = std::move(done), use = std::move(use)](auto result) {
    if (result.ok()) use(*result);
    done(result.status());
  };
}

}  // namespace relight
