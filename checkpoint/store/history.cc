#include "checkpoint/store/history.h"

#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/log_folder.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/move.h"
#include "checkpoint/store/records.h"
#include "checkpoint/store/safe_writes.h"
#include "checkpoint/store/survey.h"
#include "proto/json.h"

namespace relight {
namespace {

// All files that name a run: in its directory first, and then in the mirror.
struct RunFiles {
  std::vector<Copy> copies;
  std::vector<HistoryFile> files;
  size_t local_files = 0;
  bool mirror_reached = false;

  // Those of manifests first.
  std::vector<pb::History> Histories() const {
    std::vector<pb::History> all;
    for (const Copy& copy : copies) {
      if (!copy.summary) continue;
      all.emplace_back(copy.summary->history()).set_run_id(copy.summary->state().run_id());
    }
    for (const HistoryFile& file : files) {
      if (file.history.ok()) all.push_back(*file.history);
    }
    return all;
  }
};

absl::Status AddFilesOf(FileSystem& fs, const std::string& root, RunFiles& run_files) {
  ASSIGN_OR_RETURN(const auto copies, Survey(fs, root, kCheckpointsSubdir));
  ASSIGN_OR_RETURN(const auto files, ReadHistoryFiles(fs, root));
  run_files.copies.insert(run_files.copies.end(), copies.begin(), copies.end());
  run_files.files.insert(run_files.files.end(), files.begin(), files.end());
  return absl::OkStatus();
}

absl::StatusOr<RunFiles> ReadRunFiles(FileSystem& fs, const std::string& dir,
                                      const std::string& mirror) {
  RunFiles run_files;
  RETURN_IF_ERROR(AddFilesOf(fs, dir, run_files));
  run_files.local_files = run_files.files.size();
  if (mirror.empty()) return run_files;

  const bool has_local = !run_files.copies.empty();
  absl::Status reached = CheckMirror(fs, dir, mirror, /*starting=*/true);
  if (reached.ok()) reached = AddFilesOf(fs, mirror, run_files);
  // A mount that dropped meanwhile looked empty.
  if (reached.ok()) reached = CheckMirror(fs, dir, mirror, /*starting=*/true);
  if (!reached.ok() && !ConcernsOneCopy(reached)) return reached;
  if (!reached.ok() && !has_local) return UnreachableMirrorError(dir, reached);
  run_files.mirror_reached = reached.ok();
  return run_files;
}

// A lost fork would bring abandoned checkpoints back. On Drive a record may simply be late.
absl::Status CheckNoForkIsLost(FileSystem& fs, const RunFiles& run_files,
                               const pb::History& history) {
  for (size_t i = 0; i < run_files.local_files; ++i) {
    const HistoryFile& file = run_files.files[i];
    if (file.history.ok() || file.lineage <= CurrentLineage(history)) continue;
    if (fs.MountOf(file.path).is_fuse()) continue;
    return MismatchError(absl::StrCat(file.history.status().message(),
                                      ". It said which checkpoints were abandoned. Delete it, and "
                                      "choose one with ",
                                      OptionAdvice("resume-step", "STEP"), "."));
  }
  return absl::OkStatus();
}

absl::StatusOr<pb::History> MergedHistory(FileSystem& fs, const RunFiles& run_files) {
  const std::vector<pb::History> all = run_files.Histories();
  std::set<std::string> replaced;
  for (const pb::History& one : all) {
    replaced.insert(one.replaced_run_ids().begin(), one.replaced_run_ids().end());
  }
  // A run with checkpoints wins over one that only began.
  const auto live = std::find_if(all.begin(), all.end(), [&](const pb::History& one) {
    return replaced.count(one.run_id()) == 0;
  });
  pb::History history;
  if (live != all.end()) {
    for (const pb::History& one : all) {
      if (one.run_id() == live->run_id()) MergeHistory(one, history);
    }
  }
  history.mutable_replaced_run_ids()->Assign(replaced.begin(), replaced.end());
  RETURN_IF_ERROR(CheckOwnership(run_files.copies, history));
  RETURN_IF_ERROR(CheckNoForkIsLost(fs, run_files, history));
  return history;
}

absl::StatusOr<std::string> Record(FileSystem& fs, const std::string& dir,
                                   const pb::History& history) {
  auto path = WriteHistoryFile(fs, dir, history);
  if (path.ok()) return path;
  return StorageError(path.status().message());
}

void Disown(const RunFiles& run_files, pb::History& fresh) {
  for (const pb::History& old : run_files.Histories()) {
    pb::History disowned;
    *disowned.mutable_replaced_run_ids() = old.replaced_run_ids();
    // Or an earlier try got this far.
    if (old.run_id() != fresh.run_id()) disowned.add_replaced_run_ids(old.run_id());
    MergeHistory(disowned, fresh);
  }
}

// A mirror that can be read but not written does not stop the run. Each pass reports it.
void SetUpMirror(FileSystem& fs, const RunFiles& run_files, const std::string& dir,
                 const std::string& mirror) {
  if (run_files.mirror_reached) PrepareMirror(fs, dir, mirror, /*starting=*/true).IgnoreError();
}

// A script may save into a folder called checkpoints, inside the run directory.
bool IsAScriptsFolder(FileSystem& fs, const std::string& path) {
  const auto names = fs.List(path);
  return names.ok() && !names->empty() &&
         std::none_of(names->begin(), names->end(), [](const std::string& name) {
           return ParseCheckpointName(name.substr(0, name.find_first_of(". "))).has_value();
         });
}

// Moves all of a run but the record at `kept`. Gives the new folder, or "" if there was nothing.
absl::StatusOr<std::string> MoveAside(FileSystem& fs, const std::string& root,
                                      const std::string& kept) {
  std::vector<std::string> paths;
  for (const std::string_view name :
       {kCheckpointsSubdir, kFrozenSubdir, kTrackedLogsSubdir, kJournalName, kRunRecordName}) {
    ASSIGN_OR_RETURN(const auto found, FindWithTwins(fs, root, name));
    for (const std::string& path : found) {
      if (name != kCheckpointsSubdir || !IsAScriptsFolder(fs, path)) paths.push_back(path);
    }
  }
  ASSIGN_OR_RETURN(const auto files, ReadHistoryFiles(fs, root));
  if (paths.empty() && files.size() <= 1) return "";

  ASSIGN_OR_RETURN(std::string aside, UnusedSetAsidePath(fs, root, ""));
  for (const std::string& path : paths) {
    RETURN_IF_ERROR(MoveDurably(fs, root, path, JoinPath(aside, NameOf(path))));
  }
  const std::string lineage = JoinPath(aside, kLineageSubdir);
  for (const HistoryFile& file : files) {
    if (file.path == kept) continue;
    RETURN_IF_ERROR(MoveDurably(fs, root, file.path, JoinPath(lineage, NameOf(file.path))));
  }
  return aside;
}

}  // namespace

std::string NewRunId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

absl::StatusOr<pb::History> ReadHistory(FileSystem& fs, const std::string& dir,
                                        const std::string& mirror) {
  ASSIGN_OR_RETURN(const RunFiles run_files, ReadRunFiles(fs, dir, mirror));
  return MergedHistory(fs, run_files);
}

absl::StatusOr<pb::History> LoadHistory(FileSystem& fs, const std::string& dir,
                                        const std::string& mirror) {
  ASSIGN_OR_RETURN(const RunFiles run_files, ReadRunFiles(fs, dir, mirror));
  ASSIGN_OR_RETURN(pb::History history, MergedHistory(fs, run_files));
  if (history.run_id().empty()) history.set_run_id(NewRunId());
  RETURN_IF_ERROR(Record(fs, dir, history).status());
  SetUpMirror(fs, run_files, dir, mirror);
  return history;
}

absl::StatusOr<pb::History> AppendFork(FileSystem& fs, const std::string& dir,
                                       const pb::History& history, pb::Fork fork) {
  fork.set_lineage(CurrentLineage(history) + 1);
  fork.set_reason(ValidUtf8(fork.reason()));
  pb::History forked = history;
  *forked.add_forks() = std::move(fork);
  RETURN_IF_ERROR(Record(fs, dir, forked).status());
  return forked;
}

absl::StatusOr<bool> HasState(FileSystem& fs, const std::string& dir, const std::string& mirror) {
  ASSIGN_OR_RETURN(const RunFiles run_files, ReadRunFiles(fs, dir, mirror));
  ASSIGN_OR_RETURN(const pb::History history, MergedHistory(fs, run_files));
  return std::any_of(run_files.copies.begin(), run_files.copies.end(),
                     [&](const Copy& copy) { return Counts(copy, history) && !LeftEarly(copy); });
}

absl::StatusOr<bool> HasCheckpoints(FileSystem& fs, const std::string& dir,
                                    const std::string& mirror) {
  ASSIGN_OR_RETURN(const RunFiles run_files, ReadRunFiles(fs, dir, mirror));
  return !run_files.copies.empty();
}

absl::StatusOr<pb::History> NameFreshRun(FileSystem& fs, const std::string& dir,
                                         const std::string& mirror) {
  ASSIGN_OR_RETURN(const RunFiles run_files, ReadRunFiles(fs, dir, mirror));
  pb::History fresh;
  fresh.set_run_id(NewRunId());
  Disown(run_files, fresh);
  SetUpMirror(fs, run_files, dir, mirror);
  return fresh;
}

absl::StatusOr<std::string> SetAside(FileSystem& fs, const std::string& dir, pb::History& fresh) {
  ASSIGN_OR_RETURN(const RunFiles run_files, ReadRunFiles(fs, dir, ""));
  Disown(run_files, fresh);
  // The new record comes first: with it, whatever an interruption leaves unmoved no longer counts.
  ASSIGN_OR_RETURN(const std::string record, Record(fs, dir, fresh));
  return MoveAside(fs, dir, record);
}

}  // namespace relight
