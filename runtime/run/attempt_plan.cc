#include "runtime/run/attempt_plan.h"

#include <random>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

// A network file system may show another machine's new file late.
constexpr int kHistoryLooks = 20;
constexpr absl::Duration kBetweenLooks = absl::Milliseconds(500);

int64_t Signature(const pb::History& history) {
  return int64_t{CurrentLineage(history)} << 32 |
         static_cast<uint32_t>(absl::ComputeCrc32c(history.run_id()));
}

}  // namespace

absl::Status AttemptPlan::Fetch(const pb::Origin& origin, Gpu* gpu) {
  RETURN_IF_ERROR(group_.several() ? FetchTogether(origin, gpu) : FetchOwn(origin, gpu));
  heading_.set_run_id(history_.run_id());
  return absl::OkStatus();
}

absl::Status AttemptPlan::FetchOwn(const pb::Origin& origin, Gpu* gpu) {
  pb::FromWorker request;
  request.mutable_resume()->set_rank(group_.rank());
  request.mutable_resume()->set_ranks(group_.size());
  *request.mutable_resume()->mutable_origin() = origin;
  std::vector<UniqueFd> descriptors;
  ASSIGN_OR_RETURN(pb::ToWorker reply, link_.Request(request, &descriptors));
  plan_ = std::move(*reply.mutable_plan());
  history_ = plan_.history();
  ASSIGN_OR_RETURN(slots_, AdoptSlots(plan_.slots(), std::move(descriptors), gpu));
  return absl::OkStatus();
}

absl::Status AttemptPlan::FetchTogether(const pb::Origin& origin, Gpu* gpu) {
  const bool on_first_machine = opened_.machine() == 0;
  if (!group_.Elect(on_first_machine)) {
    return MakeError(ErrorKind::kInUse,
                     absl::StrCat(opened_.options().dir(),
                                  " is in use by another run, which `relight status` names. Stop "
                                  "that run, or use another run directory."));
  }
  // The first machine names the run before the others look for its name.
  RETURN_IF_ERROR(group_.AllOk(on_first_machine ? FetchOwn(origin, gpu) : absl::OkStatus()));
  RETURN_IF_ERROR(group_.AllOk(on_first_machine ? absl::OkStatus() : FetchOwn(origin, gpu)));
  plan_.set_starts_over(group_.FromLeader(plan_.starts_over()) != 0);
  if (!plan_.starts_over()) {
    RETURN_IF_ERROR(ShareHistory());
  } else if (!on_first_machine) {
    history_.Clear();  // The new run is on no disk yet.
  }
  *plan_.mutable_history() = history_;
  if (!group_.leads()) {  // They follow its proposals.
    plan_.clear_resume_step();
    plan_.clear_older_than();
  }

  std::random_device random;
  heading_.set_job_id(group_.FromLeader(int64_t{random()} << 30 ^ random()));
  heading_.set_rank(group_.rank());
  heading_.set_ranks(group_.size());
  return absl::OkStatus();
}

absl::Status AttemptPlan::Begin(const std::optional<pb::Fork>& fork) {
  pb::FromWorker request;
  pb::FromWorker::Begin& begin = *request.mutable_begin();
  if (fork) *begin.mutable_fork() = *fork;
  RETURN_IF_ERROR(group_.AllOk(group_.leads() ? AskForHistory(request) : absl::OkStatus()));
  RETURN_IF_ERROR(ShareHistory());
  heading_.set_run_id(history_.run_id());
  return absl::OkStatus();
}

absl::Status AttemptPlan::AskForHistory(const pb::FromWorker& request) {
  ASSIGN_OR_RETURN(const pb::ToWorker reply, link_.Request(request, nullptr));
  history_ = reply.forked().history();
  return absl::OkStatus();
}

absl::Status AttemptPlan::ShareHistory() {
  const int64_t leaders = group_.FromLeader(Signature(history_));
  pb::FromWorker request;
  request.mutable_read_history();
  for (int looks = 0;; ++looks) {
    const int behind = group_.First(Signature(history_) != leaders);
    if (behind == group_.size()) return absl::OkStatus();
    if (looks == kHistoryLooks) {
      return EnvironmentError(
          absl::StrCat("rank ", behind, " sees another run in ", opened_.options().dir(),
                       " than the first machine does. All machines must share that directory."));
    }
    if (looks > 0) absl::SleepFor(kBetweenLooks);
    if (Signature(history_) != leaders) AskForHistory(request).IgnoreError();
  }
}

}  // namespace relight
