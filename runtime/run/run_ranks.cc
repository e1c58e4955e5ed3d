// What a Run does together with the other ranks of its job.
#include <random>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/run/run.h"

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

absl::Status Run::RequestPlanTogether() {
  if (!group_.Elect(machine_ == 0)) {
    return MisuseError(absl::StrCat(options_.dir(),
                                    " is in use by another run, which `relight status` names. Stop "
                                    "that run, or use another run directory."));
  }
  // The first machine names the run before the others look for its name.
  RETURN_IF_ERROR(group_.AllOk(machine_ == 0 ? RequestPlan() : absl::OkStatus()));
  RETURN_IF_ERROR(group_.AllOk(machine_ == 0 ? absl::OkStatus() : RequestPlan()));
  int64_t starts_over = plan_.starts_over();
  group_.Share({&starts_over, 1});
  plan_.set_starts_over(starts_over != 0);
  if (starts_over == 0) {
    RETURN_IF_ERROR(ShareHistory());
  } else if (machine_ != 0) {
    history_.Clear();  // The new run is on no disk yet.
  }
  *plan_.mutable_history() = history_;
  if (!group_.leads()) {  // They follow its proposals.
    plan_.clear_resume_step();
    plan_.clear_older_than();
  }

  std::random_device random;
  int64_t job_id = int64_t{random()} << 30 ^ random();
  group_.Share({&job_id, 1});
  heading_.set_job_id(job_id);
  heading_.set_rank(group_.rank());
  heading_.set_ranks(group_.size());
  return absl::OkStatus();
}

absl::Status Run::ShareHistory() {
  int64_t leaders = Signature(history_);
  group_.Share({&leaders, 1});
  for (int looks = 0;; ++looks) {
    const int behind = group_.First(Signature(history_) != leaders);
    if (behind == group_.size()) return absl::OkStatus();
    if (looks == kHistoryLooks) {
      return EnvironmentError(
          absl::StrCat("rank ", behind, " sees another run in ", options_.dir(),
                       " than the first machine does. All machines must share that directory."));
    }
    if (looks > 0) absl::SleepFor(kBetweenLooks);
    if (Signature(history_) == leaders) continue;
    pb::FromWorker request;
    request.mutable_read_history();
    if (const auto reply = link_.Request(request, nullptr); reply.ok())
      history_ = reply->forked().history();
  }
}

absl::StatusOr<RankVote> Run::Vote(bool finishing) {
  const int64_t step = heading_.id().step();
  ASSIGN_OR_RETURN(const RankVote own, tiers_->Propose(step, finishing));
  ASSIGN_OR_RETURN(const RankVote all, consensus_->Agree(step, finishing, own));
  tiers_->Adopt(all);
  return all;
}

absl::Status Run::BoundaryTogether(bool overlap) {
  const int64_t step = heading_.id().step();
  ASSIGN_OR_RETURN(const bool may_commit, Arrive());
  if (!may_commit) return absl::OkStatus();
  RETURN_IF_ERROR(tiers_->Tidy(step));
  if (std::exchange(save_wanted_, false)) tiers_->SaveAtNextBoundary();

  const bool is_best = std::exchange(is_best_, false);
  if (consensus_->Due(step)) {
    ASSIGN_OR_RETURN(const RankVote all, Vote(false));
    if (all.stop_signal != 0 || (options_.has_stop_at_step() && step >= options_.stop_at_step())) {
      // A launcher ends the rest as soon as one exits.
      RETURN_IF_ERROR(group_.AllOk(tiers_->SnapshotFinalState(heading_)));
      return Stop(all.stop_signal);
    }
    RETURN_IF_ERROR(tiers_->CarryOut(heading_, all, overlap && !is_best));
  }
  if (is_best) RETURN_IF_ERROR(tiers_->SaveUnagreed(heading_));
  heading_.clear_metrics();
  return absl::OkStatus();
}

}  // namespace relight
