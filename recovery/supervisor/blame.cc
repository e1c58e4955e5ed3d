#include "recovery/supervisor/blame.h"

namespace relight {
namespace {

constexpr absl::Duration kAfterReport = absl::Milliseconds(10);  // It flushes its output.
constexpr absl::Duration kAfterExit = absl::Milliseconds(200);
constexpr absl::Duration kAfterLostPeer = absl::Milliseconds(500);
constexpr absl::Duration kTimeToExit = absl::Seconds(2);
// Two lines that close this near to each other may have been seen in either order, on a busy
// machine. The doubt goes to the crash: a needless restart costs less than a needless stop.
constexpr int64_t kSameMomentNs = 100'000'000;

// The line with the least time, of those that were offered.
struct Earliest {
  void Offer(Line* candidate, int64_t ns) {
    if (line == nullptr || ns < time_ns) *this = {candidate, ns};
  }

  Line* line = nullptr;
  int64_t time_ns = 0;
};

}  // namespace

std::optional<Fall> FirstFall(const std::vector<Line*>& ranks, int64_t until_ns) {
  const auto closed = [&](const Line* line) {
    return !line->connected() && line->closed_ns() < until_ns;
  };
  Earliest faulted, died, left, lost_peer, ended_by_launcher;
  bool one_has_exited = false;
  for (Line* line : ranks) {
    const Line::Talk& talk = line->talk();
    const int64_t left_ns = line->board().left_ns;
    const std::optional<int> code = line->ExitCode();
    if (talk.fault) {
      Earliest& kind = talk.fault->kind() == pb::COMMUNICATION ? lost_peer : faulted;
      kind.Offer(line, talk.fault->seen_monotonic_ns());
    } else if (talk.leaving) {
      if (talk.leaving->reason() != pb::FromWorker::Leaving::NEEDS_COLD_START) continue;
      left.Offer(line, 0);
      one_has_exited = true;
    } else if (code == 0 || (talk.finished && !code)) {
      continue;  // Python's forked processes end well with no exit handlers.
    } else if (left_ns != 0 && left_ns < until_ns) {
      left.Offer(line, left_ns);
      // Before the restore, a launcher may try a rank again.
      one_has_exited |= (code || closed(line)) && (talk.restored || talk.refusal);
    } else if (closed(line) && talk.restored) {
      // Launchers send SIGTERM before they kill.
      (line->board().stop_signal != 0 ? ended_by_launcher : died).Offer(line, line->closed_ns());
    }
  }

  if (faulted.line != nullptr) return Fall{faulted.line, kAfterReport};
  const bool exit_came_first =
      one_has_exited && closed(left.line) && left.line->closed_ns() < died.time_ns - kSameMomentNs;
  if (died.line != nullptr && !exit_came_first) return Fall{died.line, absl::ZeroDuration()};
  if (lost_peer.line != nullptr && (left.line == nullptr || lost_peer.time_ns < left.time_ns)) {
    return Fall{lost_peer.line, kAfterLostPeer};
  }
  if (one_has_exited || lost_peer.line != nullptr) {
    return Fall{left.line, closed(left.line) ? kAfterExit : kTimeToExit};
  }
  if (ended_by_launcher.line != nullptr) return Fall{ended_by_launcher.line, kAfterLostPeer};
  return std::nullopt;
}

}  // namespace relight
