#include "recovery/supervisor/blame.h"

namespace relight {
namespace {

constexpr absl::Duration kAfterReport = absl::Milliseconds(10);  // It flushes its output.
constexpr absl::Duration kAfterExit = absl::Milliseconds(200);
constexpr absl::Duration kAfterLostPeer = absl::Milliseconds(500);
constexpr absl::Duration kTimeToExit = absl::Seconds(2);
// Two connections that close this near to each other may have been seen in either order, on a busy
// machine. The doubt goes to the crash: a needless restart costs less than a needless stop.
constexpr int64_t kSameMomentNs = 100'000'000;

// The connection with the least time, of those that were offered.
struct Earliest {
  void Offer(Connection* candidate, int64_t ns) {
    if (connection == nullptr || ns < time_ns) *this = {candidate, ns};
  }

  Connection* connection = nullptr;
  int64_t time_ns = 0;
};

}  // namespace

std::optional<RankFailure> FirstFailure(const std::vector<Connection*>& ranks, int64_t until_ns) {
  const auto closed = [&](const Connection* connection) {
    return !connection->connected() && connection->closed_ns() < until_ns;
  };
  Earliest faulted, died, left, lost_peer, ended_by_launcher;
  bool one_has_exited = false;
  for (Connection* connection : ranks) {
    const Connection::SessionState& session = connection->session();
    const int64_t left_ns = connection->progress().left_ns;
    const std::optional<int> code = connection->ExitCode();
    if (session.fault) {
      Earliest& kind = session.fault->kind() == pb::COMMUNICATION ? lost_peer : faulted;
      kind.Offer(connection, session.fault->seen_monotonic_ns());
    } else if (session.leaving) {
      if (session.leaving->reason() != pb::FromWorker::Leaving::NEEDS_COLD_START) continue;
      left.Offer(connection, 0);
      one_has_exited = true;
    } else if (code == 0 || (session.finished && !code)) {
      continue;  // Python's forked processes end well with no exit handlers.
    } else if (left_ns != 0 && left_ns < until_ns) {
      left.Offer(connection, left_ns);
      // Before the restore, a launcher may try a rank again.
      one_has_exited |= (code || closed(connection)) && (session.restored || session.refusal);
    } else if (closed(connection) && session.restored) {
      // Launchers send SIGTERM before they kill.
      (connection->progress().stop_signal != 0 ? ended_by_launcher : died)
          .Offer(connection, connection->closed_ns());
    }
  }

  if (faulted.connection != nullptr) return RankFailure{faulted.connection, kAfterReport};
  const bool exit_came_first = one_has_exited && closed(left.connection) &&
                               left.connection->closed_ns() < died.time_ns - kSameMomentNs;
  if (died.connection != nullptr && !exit_came_first)
    return RankFailure{died.connection, absl::ZeroDuration()};
  if (lost_peer.connection != nullptr &&
      (left.connection == nullptr || lost_peer.time_ns < left.time_ns)) {
    return RankFailure{lost_peer.connection, kAfterLostPeer};
  }
  if (one_has_exited || lost_peer.connection != nullptr) {
    return RankFailure{left.connection, closed(left.connection) ? kAfterExit : kTimeToExit};
  }
  if (ended_by_launcher.connection != nullptr)
    return RankFailure{ended_by_launcher.connection, kAfterLostPeer};
  return std::nullopt;
}

}  // namespace relight
