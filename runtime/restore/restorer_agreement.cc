// How the Restorers of several ranks settle on one state: the leader proposes its own, in its
// order.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "runtime/restore/restorer.h"

namespace relight {

absl::Status Restorer::Agree() {
  absl::StatusOr<std::vector<RestoreCandidate>> left = candidates_.All();
  RETURN_IF_ERROR(group_.AllOk(left.status()));
  while (true) {
    if (absl::Status opened =
            group_.AllOk(group_.leads() ? OpenNextProposal(*left) : absl::OkStatus());
        !opened.ok()) {
      if (!group_.leads()) {
        for (const std::string& line : passed_over_) Say("passed over ", line);
      }
      return opened;
    }
    int64_t proposal[] = {saved_ != nullptr, candidate_.id.lineage(), candidate_.id.step(),
                          candidate_.id.revision(),
                          saved_ != nullptr ? static_cast<int64_t>(state().job_id()) : 0};
    group_.Share(proposal);
    if (proposal[0] == 0) return absl::OkStatus();
    pb::StateId id;
    id.set_lineage(proposal[1]);
    id.set_step(proposal[2]);
    id.set_revision(proposal[3]);

    RETURN_IF_ERROR(group_.AllOk(VerifyOwnCopy(id, proposal[4], *left)));
    const int lacking = group_.First(saved_ == nullptr);
    if (lacking == group_.size()) return absl::OkStatus();
    // That some rank lacks a snapshot is no news: it may have skipped that turn.
    if (group_.leads() && saved_ != nullptr && candidate_.slot == nullptr) {
      PassOver(absl::DataLossError(absl::StrCat("rank ", lacking, " cannot verify its part")));
    }
    Close();
  }
}

absl::Status Restorer::OpenNextProposal(std::vector<RestoreCandidate>& left) {
  while (!left.empty()) {
    RETURN_IF_ERROR(CheckNoneIsUnread(&left.front()));
    candidate_ = std::move(left.front());
    left.erase(left.begin());
    absl::Status opened = OpenAnd(absl::OkStatus);
    if (!ConcernsOneCopy(opened)) return opened;
    PassOver(opened);
  }
  RETURN_IF_ERROR(CheckNoneIsUnread(nullptr));
  return candidates_.MayStartOver(options_.dir(), passed_over_);
}

// Leaves nothing open if it has none. Only an error with an exit code is returned.
absl::Status Restorer::VerifyOwnCopy(const pb::StateId& id, uint64_t job_id,
                                     std::vector<RestoreCandidate>& left) {
  // Once all have agreed, no rank can pass the state over.
  const auto verify = [this] {
    RETURN_IF_ERROR(Verify());
    RETURN_IF_ERROR(OpenFrozen());
    return frozen_ != nullptr && candidate_.slot == nullptr ? frozen_->Verify() : absl::OkStatus();
  };
  if (group_.leads()) {
    if (const absl::Status verified = OpenAnd(verify); !verified.ok()) PassOver(verified);
    return absl::OkStatus();
  }
  for (auto next = left.begin(); next != left.end();) {
    if (!SameState(next->id, id)) {
      ++next;
      continue;
    }
    candidate_ = *next;
    absl::Status status = OpenAnd(absl::OkStatus);
    if (status.ok() && state().job_id() != job_id) {
      Close();
      ++next;
      continue;
    }
    if (status.ok()) status = OpenAnd(verify);
    if (status.ok()) unread_.reset();
    if (!ConcernsOneCopy(status)) return status;
    PassOver(status);
    next = left.erase(next);
  }
  return CheckNoneIsUnread(nullptr);
}

}  // namespace relight
