// What the supervisor has planned for this attempt, and the run's history.
#pragma once

#include <optional>

#include "runtime/link/link.h"
#include "runtime/ranks/group.h"
#include "runtime/slots/slot.h"

namespace relight {

// After each call, all ranks have the leader's history, and the heading names that run. All ranks
// make the same calls, from their training threads.
class AttemptPlan {
 public:
  AttemptPlan(Link& link, const pb::ToWorker::Opened& opened, Group& group, pb::State& heading)
      : link_(link), opened_(opened), group_(group), heading_(heading) {}

  // Elects the leader. A standby waits here until it takes over.
  absl::Status Fetch(const pb::Origin& origin, Gpu* gpu);
  // Has the supervisor carry out --fresh and `fork`, durably.
  absl::Status Begin(const std::optional<pb::Fork>& fork);

  const pb::ToWorker::Plan* operator->() const { return &plan_; }
  const pb::ToWorker::Plan& operator*() const { return plan_; }
  const pb::History& history() const { return history_; }
  // A predecessor's, until the tiers take them.
  Slots& slots() { return slots_; }

 private:
  absl::Status FetchOwn(const pb::Origin& origin, Gpu* gpu);
  absl::Status FetchTogether(const pb::Origin& origin, Gpu* gpu);
  absl::Status AskForHistory(const pb::FromWorker& request);
  absl::Status ShareHistory();

  Link& link_;
  const pb::ToWorker::Opened& opened_;
  Group& group_;
  pb::State& heading_;
  pb::ToWorker::Plan plan_;
  pb::History history_;
  Slots slots_;
};

}  // namespace relight
