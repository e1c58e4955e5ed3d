#include "runtime/restore/agreement.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace relight {

absl::Status AgreeOnState(const Group& group, StateSearch& search,
                          absl::FunctionRef<absl::StatusOr<uint64_t>(const RestoreCandidate&)> open,
                          absl::FunctionRef<absl::Status(const RestoreCandidate&)> verify) {
  RETURN_IF_ERROR(group.AllOk(search.ListOnce()));
  const std::optional<RestoreCandidate>& chosen = search.chosen();
  uint64_t job_id = 0;
  const auto propose = [&](const RestoreCandidate& candidate) -> absl::Status {
    ASSIGN_OR_RETURN(job_id, open(candidate));
    return absl::OkStatus();
  };
  const auto follow = [&](const RestoreCandidate& copy) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const uint64_t own_job_id, open(copy));
    if (own_job_id == job_id) RETURN_IF_ERROR(verify(copy));
    return own_job_id == job_id;
  };

  while (true) {
    RETURN_IF_ERROR(group.AllOk(group.leads() ? search.Find(propose) : absl::OkStatus()));
    pb::StateId id = chosen ? chosen->id : pb::StateId();
    int64_t proposal[] = {chosen.has_value(), id.lineage(), id.step(), id.revision(),
                          static_cast<int64_t>(job_id)};
    group.Share(proposal);
    if (proposal[0] == 0) return absl::OkStatus();
    id.set_lineage(proposal[1]);
    id.set_step(proposal[2]);
    id.set_revision(proposal[3]);
    job_id = proposal[4];

    if (group.leads()) {
      if (const absl::Status verified = verify(*chosen); !verified.ok()) search.PassOver(verified);
    }
    RETURN_IF_ERROR(group.AllOk(group.leads() ? absl::OkStatus() : search.FindCopy(id, follow)));
    const int lacking = group.First(!chosen);
    if (lacking == group.size()) return absl::OkStatus();
    // That some rank lacks a snapshot is no news: it may have skipped that turn.
    if (group.leads() && chosen && !chosen->is_snapshot()) {
      search.PassOver(
          absl::DataLossError(absl::StrCat("rank ", lacking, " cannot verify its part")));
    }
    search.Withdraw();
  }
}

}  // namespace relight
