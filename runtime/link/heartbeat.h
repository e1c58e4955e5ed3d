// Signs of life on the SharedProgress, from which the supervisor tells a hang.
#pragma once

#include "absl/cleanup/cleanup.h"
#include "base/monotonic.h"
#include "proto/progress/shared_progress.h"

namespace relight {

inline void Beat(SharedProgress& progress, SharedProgress::Phase phase) {
  const int64_t now = MonotonicNanos();
  if (phase == SharedProgress::kInStep) progress.exit_code = 0;  // The trainer got over its error.
  const int64_t gap = now - progress.last_boundary_ns.exchange(now);
  const uint32_t before = progress.phase.exchange(phase);
  // Only the trainer's own time says what to expect of it.
  const bool trained = before == SharedProgress::kInStep || before == SharedProgress::kBetweenLoops;
  if (trained && gap > progress.longest_gap_ns && progress.hang_timeout_suspensions == 0) {
    progress.longest_gap_ns = gap;
  }
}

// The first call counts.
inline void NoteLeaving(SharedProgress& progress) {
  int64_t never = 0;
  progress.left_ns.compare_exchange_strong(never, MonotonicNanos());
}

// While the result lives, Relight itself is what the trainer waits for.
[[nodiscard]] inline auto SavingPhase(SharedProgress& progress) {
  const auto before = static_cast<SharedProgress::Phase>(progress.phase.load());
  Beat(progress, SharedProgress::kSaving);
  return absl::Cleanup([&progress, before] { Beat(progress, before); });
}

}  // namespace relight
