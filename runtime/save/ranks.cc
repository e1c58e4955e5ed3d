#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/parts.h"
#include "runtime/save/save_task.h"

namespace relight {
namespace {

constexpr absl::Duration kBriefWait = absl::Seconds(2);
constexpr absl::Duration kFirstPause = absl::Milliseconds(20);
constexpr absl::Duration kLongestPause = absl::Milliseconds(500);
constexpr size_t kMostNamedRanks = 8;

class RankSave {
 public:
  explicit RankSave(SaveTask& task) : task_(task) {}

  absl::Status Run() {
    RETURN_IF_ERROR(Look());
    absl::Status status = job_.flush() ? FlushToDisk() : WriteEach();
    if (task_.result.has_written()) task_.PruneIfAsked();
    if (!sets_.empty()) task_.result.set_waits_for(Missing(sets_.front().id));
    return status;
  }

 private:
  absl::Status Look() {
    FileSystem& fs = RealFileSystem();
    if (job_.ranks().commits()) {
      ASSIGN_OR_RETURN(const PartsCommitted done,
                       CommitParts(fs, job_.options().dir(), job_.history()));
      if (done.newest) {
        *task_.result.mutable_written() = *done.newest;
        task_.result.set_bytes(done.bytes);
      }
      for (const std::string& warning : done.warnings) task_.result.add_warnings(warning);
    }
    // In this order, a set that is being committed is seen in one place or the other, or soon will
    // be.
    ASSIGN_OR_RETURN(sets_, ListPartSets(fs, job_.options().dir(), job_.history()));
    RETURN_IF_ERROR(task_.FindNewestOnDisk());
    const auto irrelevant = [&](const PartSet& set) {
      return set.job_id != job_.ranks().job_id() || task_.IsOnDisk(set.id);
    };
    sets_.erase(std::remove_if(sets_.begin(), sets_.end(), irrelevant), sets_.end());
    return absl::OkStatus();
  }

  absl::Status WriteEach() {
    for (JobSlot& slot : task_.slots) {
      if (task_.IsOnDisk(slot.state)) continue;
      const absl::Status written = task_.Write(slot).status();
      RETURN_IF_ERROR(Look());
      if (!absl::IsDataLoss(written) && !task_.IsOnDisk(slot.state)) RETURN_IF_ERROR(written);
    }
    return absl::OkStatus();
  }

  // The state that all machines have is one of the two newest that this one has.
  absl::Status FlushToDisk() {
    std::vector<pb::StateId> tried;
    for (const pb::StateId& state : StatesOfAllLocalRanks()) {
      if (!task_.IsOnDisk(state)) {
        ASSIGN_OR_RETURN(const bool whole, WriteLocalParts(state));
        if (!whole) continue;
      }
      tried.push_back(state);
      RETURN_IF_ERROR(AwaitCommit(state, kBriefWait + Elapsed() / 2));
      if (task_.IsOnDisk(state) || tried.size() == 2) break;
    }
    if (tried.empty()) return unreachable_;
    const pb::StateId& enough = job_.ranks().finished() ? tried[0] : tried.back();
    const absl::Duration grace = absl::Seconds(job_.options().grace());
    RETURN_IF_ERROR(AwaitCommit(enough, std::max(grace - Elapsed(), Elapsed() / 2)));
    if (task_.IsOnDisk(tried[0])) return unreachable_;
    if (!task_.IsOnDisk(enough)) {
      task_.result.set_others_failed(true);
      return StorageError(Missing(tried[0]));
    }
    task_.result.add_warnings(absl::StrCat("an older state was saved, since ", Missing(tried[0])));
    return unreachable_;
  }

  std::set<int> Written(const pb::StateId& state) const {
    const auto set =
        absl::c_find_if(sets_, [&](const PartSet& one) { return SameState(one.id, state); });
    return set != sets_.end() ? set->written : std::set<int>();
  }

  // Newest first.
  std::vector<pb::StateId> StatesOfAllLocalRanks() const {
    std::set<pb::StateId, decltype(&Newer)> known(Newer);
    for (const JobSlot& slot : task_.slots) known.insert(slot.state);
    for (const PartSet& set : sets_) known.insert(set.id);
    std::vector<pb::StateId> states;
    for (const pb::StateId& state : known) {
      std::set<int> ranks = Written(state);
      for (const JobSlot& slot : task_.slots) {
        if (SameState(slot.state, state)) ranks.insert(slot.described.rank());
      }
      if (absl::c_all_of(job_.ranks().local(), [&](int rank) { return ranks.count(rank) != 0; }))
        states.push_back(state);
    }
    return states;
  }

  // False if some rank has no good snapshot of it after all.
  absl::StatusOr<bool> WriteLocalParts(const pb::StateId& state) {
    std::set<int> written = Written(state);
    for (const int rank : job_.ranks().local()) {
      absl::Status problem;
      for (JobSlot& slot : task_.slots) {
        if (written.count(rank) != 0 || slot.described.rank() != rank ||
            !SameState(slot.state, state))
          continue;
        absl::Status status = task_.Write(slot).status();
        if (!status.ok() && !ConcernsOneCopy(status)) return status;
        if (status.ok()) written.insert(rank);
        if (!absl::IsDataLoss(status)) problem.Update(status);
      }
      if (written.count(rank) != 0) continue;
      unreachable_.Update(problem);
      return false;
    }
    return true;
  }

  absl::Status AwaitCommit(const pb::StateId& state, absl::Duration limit) {
    const bool has_all_ranks = job_.ranks().local_size() == job_.ranks().count();
    const absl::Time deadline = absl::Now() + limit;
    for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
      RETURN_IF_ERROR(Look());
      if (task_.IsOnDisk(state) || has_all_ranks || absl::Now() > deadline) return absl::OkStatus();
      absl::SleepFor(pause);
    }
  }

  std::string Missing(const pb::StateId& state) const {
    const std::set<int> written = Written(state);
    std::vector<std::string> missing;
    for (int rank = 0; rank < job_.ranks().count() && missing.size() <= kMostNamedRanks; ++rank) {
      if (written.count(rank) == 0)
        missing.push_back(missing.size() < kMostNamedRanks ? absl::StrCat(rank) : "...");
    }
    if (missing.empty())
      return absl::StrCat("the first machine has not committed step ", state.step());
    return absl::StrCat("step ", state.step(), " lacks the part of rank ",
                        absl::StrJoin(missing, ", "));
  }

  absl::Duration Elapsed() const { return absl::Now() - began_; }

  SaveTask& task_;
  const pb::SaveJob& job_ = task_.job;
  const absl::Time began_ = absl::Now();
  std::vector<PartSet> sets_;  // Of this job, and newer than the newest checkpoint.
  absl::Status unreachable_;
};

}  // namespace

absl::Status SaveRanks(SaveTask& task) { return RankSave(task).Run(); }

}  // namespace relight
