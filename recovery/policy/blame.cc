#include "recovery/policy/blame.h"

namespace relight {
namespace {

constexpr absl::Duration kAfterReport = absl::Milliseconds(10);  // It flushes its output.
constexpr absl::Duration kAfterExit = absl::Milliseconds(200);
constexpr absl::Duration kAfterLostPeer = absl::Milliseconds(500);
constexpr absl::Duration kTimeToExit = absl::Seconds(2);
// Two connections that close this near to each other may have been seen in either order, on a busy
// machine. The doubt goes to the crash: a needless restart costs less than a needless stop.
constexpr int64_t kSameMomentNs = 100'000'000;

// The rank with the least time, of those that were added.
struct Earliest {
  void Add(size_t candidate, int64_t ns) {
    if (!index || ns < time_ns) *this = {candidate, ns};
  }

  std::optional<size_t> index;
  int64_t time_ns = 0;
};

}  // namespace

std::optional<RankFailure> FirstFailure(const std::vector<RankState>& ranks, int64_t until_ns) {
  const auto closed = [&](size_t i) {
    return ranks[i].closed_ns && *ranks[i].closed_ns < until_ns;
  };
  Earliest faulted, died, left, lost_peer, ended_by_launcher;
  bool one_has_exited = false;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const RankState& rank = ranks[i];
    const TrainerReport& report = rank.report;
    if (report.fault) {
      Earliest& kind = report.fault->kind() == pb::COMMUNICATION ? lost_peer : faulted;
      kind.Add(i, report.fault->seen_monotonic_ns());
    } else if (report.leaving) {
      if (report.leaving->reason() != pb::FromWorker::Leaving::NEEDS_COLD_START) continue;
      left.Add(i, 0);
      one_has_exited = true;
    } else if (rank.exit_code == 0 || (report.finished && !rank.exit_code)) {
      continue;  // Python's forked processes end well with no exit handlers.
    } else if (rank.left_ns != 0 && rank.left_ns < until_ns) {
      left.Add(i, rank.left_ns);
      // Before the restore, a launcher may try a rank again.
      one_has_exited |= (rank.exit_code || closed(i)) && (report.restored || report.refusal);
    } else if (closed(i) && report.restored) {
      // Launchers send SIGTERM before they kill.
      (rank.told_to_stop ? ended_by_launcher : died).Add(i, *rank.closed_ns);
    }
  }

  if (faulted.index) return RankFailure{*faulted.index, kAfterReport};
  const bool exit_came_first = one_has_exited && closed(*left.index) &&
                               *ranks[*left.index].closed_ns < died.time_ns - kSameMomentNs;
  if (died.index && !exit_came_first) return RankFailure{*died.index, absl::ZeroDuration()};
  if (lost_peer.index && (!left.index || lost_peer.time_ns < left.time_ns)) {
    return RankFailure{*lost_peer.index, kAfterLostPeer};
  }
  if (one_has_exited || lost_peer.index) {
    return RankFailure{*left.index, closed(*left.index) ? kAfterExit : kTimeToExit};
  }
  if (ended_by_launcher.index) return RankFailure{*ended_by_launcher.index, kAfterLostPeer};
  return std::nullopt;
}

}  // namespace relight
