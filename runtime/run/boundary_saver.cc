#include "runtime/run/boundary_saver.h"

#include <utility>

#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"

namespace relight {
namespace {

class SingleRankSaver final : public BoundarySaver {
 public:
  SingleRankSaver(const Tiers::Parts& parts, const pb::ToWorker::Plan& plan, Slots adopted,
                  const Start& start)
      : BoundarySaver(parts, plan, std::move(adopted), start) {
    if (start.tier == pb::DISK || start.tier == pb::MIRROR) step_on_disk_ = start.id.step();
  }

  absl::StatusOr<std::optional<int>> AtBoundary(pb::State& heading,
                                                const BoundaryRequest& request) override {
    const bool is_news = std::exchange(step_on_disk_, std::nullopt) != heading.id().step();
    const int signal = parts_.link.progress().stop_signal;
    if (signal != 0 || IsStopStep(heading.id().step())) {
      if (request.may_commit && is_news) RETURN_IF_ERROR(tiers_.SnapshotFinalState(heading));
      return std::optional(signal);
    }
    if (request.may_commit) {
      if (request.save || request.is_best) tiers_.SaveAtNextBoundary();
      RETURN_IF_ERROR(tiers_.AtBoundary(heading, request.overlap));
    }
    return std::nullopt;
  }

  absl::StatusOr<int> AtEnd(pb::State& heading, bool may_commit) override {
    if (may_commit) RETURN_IF_ERROR(SaveLast(heading));
    return parts_.link.progress().stop_signal.load();
  }

 private:
  std::optional<int64_t> step_on_disk_;  // Until the first boundary after a restore from there.
};

class MultiRankSaver final : public BoundarySaver {
 public:
  MultiRankSaver(const Tiers::Parts& parts, const pb::ToWorker::Plan& plan, Slots adopted,
                 const Start& start)
      : BoundarySaver(parts, plan, std::move(adopted), start),
        consensus_(parts.group, parts.options, start.id.step()) {}

  absl::StatusOr<std::optional<int>> AtBoundary(pb::State& heading,
                                                const BoundaryRequest& request) override {
    if (!request.may_commit) return std::nullopt;
    const int64_t step = heading.id().step();
    RETURN_IF_ERROR(tiers_.Tidy(step));
    if (request.save) tiers_.SaveAtNextBoundary();
    if (consensus_.Due(step)) {
      ASSIGN_OR_RETURN(const RankVote all, Vote(step, false));
      if (all.stop_signal != 0 || IsStopStep(step)) {
        // A launcher ends the rest as soon as one exits.
        RETURN_IF_ERROR(parts_.group.AllOk(tiers_.SnapshotFinalState(heading)));
        return std::optional(all.stop_signal);
      }
      RETURN_IF_ERROR(tiers_.CarryOut(heading, all, request.overlap && !request.is_best));
    }
    if (request.is_best) RETURN_IF_ERROR(tiers_.SaveUnagreed(heading));
    return std::nullopt;
  }

  absl::StatusOr<int> AtEnd(pb::State& heading, bool may_commit) override {
    ASSIGN_OR_RETURN(const RankVote all, Vote(heading.id().step(), true));
    if (may_commit) RETURN_IF_ERROR(parts_.group.AllOk(SaveLast(heading)));
    return all.stop_signal;
  }

 private:
  absl::StatusOr<RankVote> Vote(int64_t step, bool finishing) {
    ASSIGN_OR_RETURN(const RankVote own, tiers_.Propose(step, finishing));
    ASSIGN_OR_RETURN(const RankVote all, consensus_.Agree(step, finishing, own));
    tiers_.Adopt(all);
    return all;
  }

  Consensus consensus_;
};

}  // namespace

std::unique_ptr<BoundarySaver> MakeBoundarySaver(const Tiers::Parts& parts,
                                                 const pb::ToWorker::Plan& plan, Slots adopted,
                                                 Start start) {
  if (!parts.group.several()) {
    return std::make_unique<SingleRankSaver>(parts, plan, std::move(adopted), start);
  }
  // Not all ranks have these, and they would crowd out what all do have.
  for (Slot* slot : NewestFirst(adopted, parts.history, pb::DEVICE)) {
    if (!start.rolled_back && Newer(slot->state(), start.id)) start.damaged.push_back(slot);
  }
  return std::make_unique<MultiRankSaver>(parts, plan, std::move(adopted), start);
}

}  // namespace relight
