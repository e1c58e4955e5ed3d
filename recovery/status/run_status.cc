#include "recovery/status/run_status.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/run_lock.h"
#include "checkpoint/store/store.h"
#include "recovery/journal/journal.h"
#include "recovery/status/tally.h"

namespace relight {
namespace {

// Blank lines do not count, nor does a last one that is still being written.
int64_t CountLines(const std::string& path, bool being_written) {
  std::ifstream file(path, std::ios::binary);
  int64_t lines = 0;
  bool filled = false;
  for (char buffer[1 << 16]; file.read(buffer, sizeof buffer).gcount() > 0;) {
    for (const char byte : std::string_view(buffer, file.gcount())) {
      if (byte == '\n' && std::exchange(filled, false)) ++lines;
      filled |= !absl::ascii_isspace(byte);
    }
  }
  return lines + (filled && !being_written ? 1 : 0);
}

// Gives whether the newest checkpoint is that of a finished run.
absl::StatusOr<bool> ListCheckpoints(FileSystem& fs, const std::string& dir, RunStatus& status) {
  ASSIGN_OR_RETURN(const pb::History history, ReadHistory(fs, dir, ""));
  Store store(fs, dir);
  ASSIGN_OR_RETURN(const Listing listing, store.List(history));
  std::set<int64_t> steps;
  bool finished = false;
  for (const Candidate& candidate : listing.candidates) {
    if (!candidate.problem.ok()) {
      // A live run may have pruned it since the listing.
      if (fs.Stat(candidate.path).ok()) status.warnings.emplace_back(candidate.problem.message());
      continue;
    }
    if (steps.empty()) {
      const absl::StatusOr<Checkpoint> newest = store.Open(candidate);
      finished = newest.ok() && newest->reader.state().finished();
    }
    steps.insert(candidate.id.step());
  }
  status.checkpoints.assign(steps.begin(), steps.end());
  return finished;
}

RunState StateOf(const pb::Event::Ended& ended) {
  switch (ended.state()) {
    case pb::Event::Ended::FINISHED:
      return RunState::kFinished;
    case pb::Event::Ended::STOPPED:
      return RunState::kStopped;
    case pb::Event::Ended::GAVE_UP:
      return RunState::kGaveUp;
    default:
      return RunState::kFailed;
  }
}

// The journal may still be that of the command before the holder's.
void NoteHolder(const pb::LockHolder& holder, RunStatus& status) {
  if (status.ended && status.started && status.started->pid() == holder.pid() &&
      status.updated_unix_ms >= holder.since_unix_ms()) {
    return;  // It is on its way out.
  }
  status.state = RunState::kRunning;
  status.ended.reset();
  if (holder.pid() == 0) return;  // Its record could not be read.
  status.pid = holder.pid();
  status.host = holder.host();
}

// The disk has the last word on steps: a kill can come between a save and its event.
void ReconcileSteps(std::optional<int64_t> saved_step, RunStatus& status) {
  if (!status.checkpoints.empty()) {
    saved_step = status.checkpoints.back();
    if (!status.step || status.state != RunState::kRunning) {
      status.step = std::max(status.step, saved_step);
    }
  }
  if (status.mirror && saved_step) {
    const int64_t mirrored = std::max<int64_t>(status.mirror->step.value_or(0), 0);
    status.mirror->lag_steps = std::max(*saved_step, mirrored) - mirrored;
  }
}

absl::Status CheckIsFolder(FileSystem& fs, const std::string& dir) {
  ASSIGN_OR_RETURN(const FileInfo info, fs.Stat(dir));
  if (info.is_directory) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat(dir, " is a file. Give the run directory, which holds ", kJournalName, "."));
}

}  // namespace

std::string_view StateName(RunState state) {
  static constexpr std::string_view kNames[] = {"running", "finished", "stopped", "failed",
                                                "gave_up", "killed",   "unknown"};
  return kNames[static_cast<int>(state)];
}

absl::StatusOr<RunStatus> ReadRunStatus(FileSystem& fs, const std::string& dir) {
  RETURN_IF_ERROR(CheckIsFolder(fs, dir));
  RunStatus status;
  Tally tally(status);

  // The lock is read on both sides, so that a run that starts or ends meanwhile is not called
  // killed.
  std::optional<pb::LockHolder> holder = RunLock::Holder(fs, dir);
  const std::string journal = JoinPath(dir, kJournalName);
  const int64_t lines = CountLines(journal, holder.has_value());
  absl::Status read = ReadJournal(dir, [&](const pb::Event& event) { tally.Add(event); });
  if (!read.ok() && !absl::IsNotFound(read)) return read;
  if (!holder) holder = RunLock::Holder(fs, dir);

  if (const int64_t lost = lines - tally.events(); lost > 0) {
    status.warnings.push_back(absl::StrCat(
        lost, " of the ", lines, " lines of ", journal,
        " cannot be read (damaged, or from a later release), so events may be missing here."));
  }
  if (!tally.save_error().empty()) {
    status.warnings.push_back(absl::StrCat("The last save failed: ", tally.save_error()));
  }
  const absl::StatusOr<bool> finished = ListCheckpoints(fs, dir, status);
  if (!finished.ok()) status.warnings.emplace_back(finished.status().message());
  if (!read.ok() && !holder && status.checkpoints.empty() && status.warnings.empty()) {
    return absl::NotFoundError(absl::StrCat(dir, " is no run directory: it has neither ",
                                            kJournalName, " nor a checkpoint."));
  }

  if (status.ended) {
    status.state = StateOf(*status.ended);
  } else if (tally.events() > 0) {
    status.state = RunState::kKilled;
  } else if (finished.value_or(false)) {
    status.state = RunState::kFinished;
  }
  if (holder) NoteHolder(*holder, status);
  if (status.state == RunState::kKilled && status.started) {
    const std::string& origin = status.started->options().dir();
    if (!origin.empty() && fs.Resolve(origin) != fs.Resolve(dir)) {
      status.warnings.push_back(absl::StrCat("This directory was copied or moved from ", origin,
                                             ", where the run may have gone on."));
    }
  }
  ReconcileSteps(tally.saved_step(), status);
  return status;
}

}  // namespace relight
