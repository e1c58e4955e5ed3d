// Signs of life on the Board, from which the supervisor tells a hang.
#pragma once

#include "base/monotonic.h"
#include "proto/progress/shared_progress.h"

namespace relight {

inline void Beat(Board& board, Board::Phase phase) {
  const int64_t now = MonotonicNanos();
  if (phase == Board::kInStep) board.exit_code = 0;  // The trainer got over its error.
  const int64_t gap = now - board.last_boundary_ns.exchange(now);
  const uint32_t before = board.phase.exchange(phase);
  // Only the trainer's own time says what to expect of it.
  const bool trained = before == Board::kInStep || before == Board::kBetweenLoops;
  if (trained && gap > board.longest_gap_ns && board.hang_timeout_suspensions == 0) {
    board.longest_gap_ns = gap;
  }
}

// The first call counts.
inline void NoteLeaving(Board& board) {
  int64_t never = 0;
  board.left_ns.compare_exchange_strong(never, MonotonicNanos());
}

// While one lives, Relight itself is what the trainer waits for.
class SavingPhase {
 public:
  explicit SavingPhase(Board& board)
      : board_(board), before_(static_cast<Board::Phase>(board.phase.load())) {
    Beat(board_, Board::kSaving);
  }
  SavingPhase(const SavingPhase&) = delete;
  SavingPhase& operator=(const SavingPhase&) = delete;
  ~SavingPhase() { Beat(board_, before_); }

 private:
  Board& board_;
  Board::Phase before_;
};

}  // namespace relight
