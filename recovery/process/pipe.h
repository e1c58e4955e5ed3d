// Ways for a child's output to reach this process.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace relight {

// Both ends close on exec, and ours does not block.
struct Pipe {
  static absl::StatusOr<Pipe> Plain();
  // A pseudo-terminal with the settings of `terminal`, except that it passes output unchanged:
  // `terminal` will turn "\n" into "\r\n" itself. Nullopt if the system has none to give.
  static std::optional<Pipe> LikeTerminal(int terminal);

  // Passes one piece of what has arrived to `take`, and returns its size: 0 if there is none.
  size_t ReadSome(const std::function<void(std::string_view)>& take) const;
  // Passes on all that was written before the call. Returns even if the writer never pauses.
  void Drain(const std::function<void(std::string_view)>& take) const;

  UniqueFd ours;
  UniqueFd theirs;  // Kept open, so that `ours` never polls as closed.
};

}  // namespace relight
