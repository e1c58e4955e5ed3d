#include "checkpoint/mirror/mirror.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/address.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/rclone/unfinished_uploads.h"
#include "checkpoint/mirror/log_copies.h"
#include "checkpoint/mirror/replaced_runs.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/records.h"
#include "checkpoint/store/retention.h"
#include "checkpoint/store/survey.h"
#include "checkpoint/store/transfer.h"

namespace relight {
namespace {

// By the manifest's checksum: a state that was saved again has to be copied again.
bool HasCopyOf(const std::vector<Copy>& copies, const Copy& original) {
  return std::any_of(copies.begin(), copies.end(), [&](const Copy& copy) {
    return copy.whole() && SameState(copy.id, original.id) &&
           copy.summary->crc32c() == original.summary->crc32c();
  });
}

class Pass {
 public:
  Pass(FileSystem& fs, const pb::Options& options, const pb::History& history,
       const MirrorHints& hints)
      : fs_(fs), options_(options), history_(history), hints_(hints) {}

  MirrorResult Run() && {
    result_.status = Update();
    if (result_.status.ok() && (hints_.thorough || hints_.last) && !IsStop()) AbortKilledUploads();
    result_.status.Update(unreadable_);
    MeasureLag();
    return std::move(result_);
  }

 private:
  absl::Status Update() {
    const absl::Status reached = PrepareMirror(fs_, options_.dir(), options_.mirror());
    // An old run's checkpoints have the same names as this one's.
    const bool has_old_runs =
        reached.ok() && HasReplacedRuns(fs_, options_.mirror(), history_).value_or(true);
    if (reached.ok() && !hints_.thorough && !has_old_runs) RETURN_IF_ERROR(FindWhatIsSettled());
    ASSIGN_OR_RETURN(local_, Survey(fs_, options_.dir(), kCheckpointsSubdir, settled_));
    NoteUnreadable(local_);
    local_.erase(std::remove_if(local_.begin(), local_.end(),
                                [&](const Copy& copy) { return !Usable(copy); }),
                 local_.end());
    RETURN_IF_ERROR(reached);
    RETURN_IF_ERROR(CheckNotReplaced(fs_, options_.mirror(), history_));
    RETURN_IF_ERROR(SurveyMirror());
    // A store that takes writes but refuses reads may hold another run.
    RETURN_IF_ERROR(ReadRunRecord(fs_, options_.mirror()).status());
    RETURN_IF_ERROR(WriteHistoryFile(fs_, options_.mirror(), history_).status());
    RETURN_IF_ERROR(PrepareForNewRecord(fs_, options_.mirror(), history_));
    RETURN_IF_ERROR(SendRunRecord());

    const std::vector<Copy> wanted = WantedLocalCopies();
    const absl::Status logs_sent = SendLogs(wanted);  // A failure must not hold up a checkpoint.
    for (const Copy& copy : wanted) {
      if (!HasCopyOf(mirrored_, copy)) RETURN_IF_ERROR(SendCheckpoint(copy));
    }
    const auto is_replaced = [&](const Copy& copy) { return IsReplaced(copy); };
    const bool moves = !IsStop() && (has_old_runs || absl::c_any_of(mirrored_, is_replaced));
    absl::Status status = moves ? MoveWith(SetReplacedRunsAside) : absl::OkStatus();
    if (result_.copied > 0 || moves) RETURN_IF_ERROR(SurveyMirror());
    status.Update(Prune());
    status.Update(logs_sent);
    // If there is a script's checkpoint to send, that comes first.
    if (options_.checkpoints().empty() && !IsStop())
      status.Update(MoveWith(SetReplacedScriptCopiesAside));
    return status;
  }

  // Before the checkpoints, so that each finds its lines there.
  absl::Status SendLogs(const std::vector<Copy>& wanted) const {
    // The logs here lack the lines of a state that another machine has sent.
    const auto is_from_elsewhere = [&](const Copy& copy) {
      return Usable(copy) && (local_.empty() || Newer(copy.id, local_.front().id)) &&
             (!hints_.saved || Newer(copy.id, *hints_.saved));
    };
    if (absl::c_any_of(mirrored_, is_from_elsewhere)) return absl::OkStatus();
    const auto is_there = [&](const Copy& copy) { return HasCopyOf(mirrored_, copy); };
    return SendLogCopies(fs_, options_, history_.run_id(),
                         /*only_longer=*/absl::c_all_of(wanted, is_there));
  }

  absl::Status Prune() {
    const auto anchor = absl::c_find_if(mirrored_, [&](const Copy& copy) {
      return Usable(copy) && (HasCopyOf(local_, copy) || WentStraightThere(copy.id));
    });
    if (anchor == mirrored_.end()) return absl::OkStatus();
    if (WentStraightThere(anchor->id)) {
      result_.warnings.push_back(absl::StrCat("step ", anchor->id.step(), " is only in the mirror ",
                                              options_.mirror(), ", and not in ", options_.dir()));
    }
    RETURN_IF_ERROR(CheckMirror(fs_, options_.dir(), options_.mirror()));
    return ApplyRetention(fs_, options_.mirror(), mirrored_,
                          {options_, history_, anchor->id, HasSpares()});
  }

  absl::Status MoveWith(decltype(SetReplacedRunsAside) set_aside) {
    const absl::Time deadline = absl::Now() + TimeForMoving(hints_.last);
    ASSIGN_OR_RETURN(const std::string aside,
                     set_aside(fs_, options_.mirror(), history_, deadline));
    if (!aside.empty()) result_.warnings.push_back("the mirror's old state is now in " + aside);
    return absl::OkStatus();
  }

  // The last pass of a run that will go on. Time may be short, and the next command can tidy up.
  bool IsStop() const { return hints_.last && !(hints_.record && hints_.record->has_ended()); }

  bool IsReplaced(const Copy& copy) const {
    return copy.summary && Replaces(history_, copy.summary->state().run_id());
  }

  // If that fails, or at a stop, the new copy gets a twin's name.
  void FreeName(const std::string& name) {
    const auto is_in_the_way = [&](const Copy& copy) {
      return IsReplaced(copy) && copy.folder.name == name;
    };
    if (!IsStop() && absl::c_any_of(mirrored_, is_in_the_way))
      SetReplacedCheckpointsAside(fs_, options_.mirror(), history_, name).IgnoreError();
  }

  void AbortKilledUploads() const {
    // Until the end, a save that met a full disk may be uploading beside this pass.
    AbortUnfinishedUploads(
        options_.mirror(),
        {absl::StrCat(kCheckpointsSubdir, "/step-"), absl::StrCat(kFrozenSubdir, "/"),
         absl::StrCat(kScriptsSubdir, "/copy-"), absl::StrCat(kSetAsideSubdir, "/")},
        hints_.last ? absl::ZeroDuration() : absl::Hours(3));
  }

  absl::Status FindWhatIsSettled() {
    ASSIGN_OR_RETURN(const auto here, NameFolders(fs_, options_.dir(), kCheckpointsSubdir));
    ASSIGN_OR_RETURN(const auto there, NameFolders(fs_, options_.mirror(), kCheckpointsSubdir));
    for (const Folder& folder : there) {
      if (folder.stage == Folder::kPublished) published_.insert(folder.name);
    }
    settled_ = [this, settled = SettledAmong(fs_, here, options_, history_)](const Folder& folder) {
      return published_.contains(folder.name) && settled(folder);
    };
    return absl::OkStatus();
  }

  bool WentStraightThere(const pb::StateId& id) const {
    return hints_.saved && SameState(id, *hints_.saved) &&
           (local_.empty() || Newer(id, local_.front().id));
  }

  absl::Status SendRunRecord() {
    if (hints_.record) return WriteRunRecord(fs_, options_.mirror(), *hints_.record);
    ASSIGN_OR_RETURN(const auto record, ReadRunRecord(fs_, options_.dir()));
    if (!record || record->run_id() != history_.run_id()) return absl::OkStatus();
    return WriteRunRecord(fs_, options_.mirror(), *record);
  }

  // What a store has confirmed cannot fail to arrive.
  bool HasSpares() const { return !IsAddress(options_.mirror()); }

  bool Usable(const Copy& copy) const { return copy.whole() && Counts(copy, history_); }

  void NoteUnreadable(const std::vector<Copy>& copies) {
    for (const Copy& copy : copies) {
      if (!IsDamage(copy.problem)) unreadable_.Update(copy.problem);
    }
  }

  absl::Status SurveyMirror() {
    ASSIGN_OR_RETURN(auto copies, Survey(fs_, options_.mirror(), kCheckpointsSubdir, settled_));
    RETURN_IF_ERROR(CheckMirror(fs_, options_.dir(), options_.mirror()));
    RETURN_IF_ERROR(CheckOwnership(copies, history_));
    mirrored_ = std::move(copies);
    return absl::OkStatus();
  }

  // Judged together with the mirror's own, so that nothing is sent only to be removed.
  std::vector<Copy> WantedLocalCopies() const {
    if (local_.empty()) return {};
    std::vector<Copy> all = local_;
    all.insert(all.end(), mirrored_.begin(), mirrored_.end());
    std::stable_sort(all.begin(), all.end(),
                     [](const Copy& a, const Copy& b) { return Newer(a.id, b.id); });
    pb::Options options = options_;
    if (hints_.paced) options.set_keep_last(1);
    const std::vector<bool> wanted =
        Wanted(all, {options, history_, local_.front().id, HasSpares() && !hints_.paced});
    std::vector<Copy> copies;
    for (size_t i = 0; i < all.size(); ++i) {
      const bool repeated = !copies.empty() && SameState(copies.back().id, all[i].id);
      if (wanted[i] && !repeated && all[i].whole() && HasCopyOf(local_, all[i])) {
        copies.push_back(all[i]);
      }
    }
    return copies;
  }

  absl::Status SendCheckpoint(const Copy& copy) {
    const std::string& mirror = options_.mirror();
    RETURN_IF_ERROR(CheckMirror(fs_, options_.dir(), mirror));
    FreeName(CheckpointName(copy.id));
    Transferred sent = TransferFrozen(fs_, FrozenIdsOf(*copy.summary), options_.dir(), mirror);
    result_.sent_bytes += sent.sent_bytes;
    if (sent.status.ok()) {
      RETURN_IF_ERROR(SetStateAside(fs_, mirror, mirrored_, copy.id, history_));
      RETURN_IF_ERROR(CheckMirror(fs_, options_.dir(), mirror));
      sent = Transfer(fs_, copy, mirror, kCheckpointsSubdir, CheckpointName(copy.id));
      result_.sent_bytes += sent.sent_bytes;
    }
    if (sent.status.ok()) {
      ++result_.copied;
      mirrored_.push_back(copy);  // For the lag, should the pass end early.
    }
    // An original that is damaged or has been pruned must not hold up the others.
    if (!sent.original_is_damaged) return sent.status;
    if (absl::IsDataLoss(sent.status)) {
      result_.warnings.push_back(absl::StrCat("not mirrored: ", sent.status.message()));
    }
    return absl::OkStatus();
  }

  void MeasureLag() {
    const Copy* newest = nullptr;
    for (const Copy& copy : mirrored_) {
      if (Usable(copy) && (newest == nullptr || Newer(copy.id, newest->id))) newest = &copy;
    }
    if (newest != nullptr) result_.newest_mirrored = newest->id;
    const auto has = [&](const pb::StateId& id) {
      return newest != nullptr && !Newer(id, newest->id);
    };
    result_.has_newest =
        (local_.empty() || has(local_.front().id)) && (!hints_.saved || has(*hints_.saved));
    if (local_.empty()) return;
    const int64_t mirrored_step = newest != nullptr ? newest->id.step() : 0;
    result_.lag_steps = std::max<int64_t>(0, local_.front().id.step() - mirrored_step);
  }

  FileSystem& fs_;
  const pb::Options& options_;
  const pb::History& history_;
  const MirrorHints& hints_;
  absl::flat_hash_set<std::string> published_;  // In the mirror.
  std::function<bool(const Folder&)> settled_;
  std::vector<Copy> local_;  // The usable ones, newest first.
  std::vector<Copy> mirrored_;
  absl::Status unreadable_;  // Why a local checkpoint or frozen set could not be judged.
  MirrorResult result_;
};

}  // namespace

MirrorResult MirrorPass(FileSystem& fs, const pb::Options& options, const pb::History& history,
                        const MirrorHints& hints) {
  return Pass(fs, options, history, hints).Run();
}

}  // namespace relight
