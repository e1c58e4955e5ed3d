#include "cli/status/run_status.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/address.h"
#include "base/status_macros.h"
#include "checkpoint/directory/places.h"
#include "checkpoint/directory/run_lock.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/store.h"
#include "cli/status/tally.h"
#include "recovery/journal/journal.h"
#include "recovery/journal/reader.h"

namespace relight {
namespace {

constexpr int64_t kSameFaultMs = 60'000;  // Allows for clocks that differ.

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

// A checkpoint is on disk before its event is in the journal. One that the journal does know may be
// ahead of a live run, which resumed from an older one.
void ReconcileSteps(std::optional<int64_t> saved_step, RunStatus& status) {
  if (!status.checkpoints.empty()) {
    const bool not_in_journal = status.checkpoints.back() > saved_step;
    saved_step = status.checkpoints.back();
    if (!status.step || status.state != RunState::kRunning || not_in_journal) {
      status.step = std::max(status.step, saved_step);
    }
  }
  if (status.mirror && saved_step) {
    const int64_t mirrored = std::max<int64_t>(status.mirror->step.value_or(0), 0);
    status.mirror->lag_steps = std::max(*saved_step, mirrored) - mirrored;
  }
}

// Memory goes with the supervisor, and the disk decides what is on it.
void ReconcileTiers(RunStatus& status) {
  if (status.state != RunState::kRunning) {
    status.tiers.erase(pb::DEVICE);
    status.tiers.erase(pb::HOST);
  }
  if (status.checkpoints.empty()) {
    status.tiers.erase(pb::DISK);
  } else if (TierStatus& disk = status.tiers[pb::DISK]; disk.step != status.checkpoints.back()) {
    disk = {status.checkpoints.back(), {}, {}, {}};
  }
}

void EstimatePace(RunStatus& status) {
  status.steps_per_second = status.state == RunState::kRunning ? status.timeline.recent_speed()
                                                               : status.timeline.MeanSpeed();
  if (status.ended ? status.state != RunState::kStopped : status.state == RunState::kFinished) {
    return;
  }
  if (status.steps_per_second > 0 && status.step >= 0 && status.total_steps >= status.step) {
    status.seconds_left =
        static_cast<double>(*status.total_steps - *status.step) / *status.steps_per_second;
  }
}

void WarnIfMoved(FileSystem& fs, const std::string& dir, RunStatus& status) {
  if (status.state != RunState::kKilled || !status.started) return;
  const std::string& origin = status.started->options().dir();
  if (origin.empty() || fs.Resolve(origin) == fs.Resolve(dir)) return;
  status.warnings.push_back(absl::StrCat("This directory was copied or moved from ", origin,
                                         ", where the run may have gone on."));
}

void MentionLaterRuns(FileSystem& fs, const std::string& dir, RunStatus& status) {
  int last = 1;
  while (fs.Stat(JoinPath(PlaceIn(dir, last + 1), kLineageSubdir)).ok()) ++last;
  if (last == 1) return;
  status.warnings.push_back(absl::StrCat("This is the first of ", last,
                                         " runs in this directory. The last is in ",
                                         PlaceIn(dir, last), "."));
}

// Every machine that is up records a fault, so only those that no earlier one saw are added.
void MergeFaults(std::vector<FaultRecord> more, int machine, std::vector<FaultRecord>& faults) {
  const auto time = [](const FaultRecord& record) {
    return std::clamp<int64_t>(record.unix_ms, 0, INT64_MAX - kSameFaultMs);
  };
  std::multimap<int64_t, size_t> unmatched;
  for (size_t i = 0; i < faults.size(); ++i) unmatched.emplace(time(faults[i]), i);
  for (FaultRecord& record : more) {
    const auto end = unmatched.upper_bound(time(record) + kSameFaultMs);
    const auto same = std::find_if(
        unmatched.lower_bound(time(record) - kSameFaultMs), end, [&](const auto& known) {
          return faults[known.second].failed.fault().kind() == record.failed.fault().kind();
        });
    if (same != end) {
      faults[same->second].injected |= record.injected;
      unmatched.erase(same);
    } else {
      record.machine = machine;
      faults.push_back(std::move(record));
    }
  }
  std::stable_sort(faults.begin(), faults.end(),
                   [](const auto& a, const auto& b) { return a.unix_ms < b.unix_ms; });
}

absl::Status CheckIsFolder(FileSystem& fs, const std::string& dir) {
  const absl::StatusOr<FileInfo> info = fs.Stat(dir);
  if (const std::string_view given = absl::StripPrefix(dir, "./"); !info.ok() && IsAddress(given)) {
    return absl::NotFoundError(
        "give a run directory here. For a mirror's address, use relight inspect.");
  }
  RETURN_IF_ERROR(info.status());
  if (info->is_directory) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat(dir, " is a file. Give the run directory, which holds ", kJournalName, "."));
}

}  // namespace

std::string_view StateName(RunState state) {
  static constexpr std::string_view kNames[] = {"running", "finished", "stopped", "failed",
                                                "gave_up", "killed",   "unknown"};
  return kNames[static_cast<int>(state)];
}

struct StatusReader::Machine {
  explicit Machine(const std::string& dir) : reader(dir) {}

  JournalReader reader;
  bool has_journal = false;
  RunStatus from_journal;  // By the journal alone.
  Tally tally{from_journal};
};

StatusReader::StatusReader(const std::string& dir, Observer observer)
    : dir_(AsLocalPath(dir)), observer_(std::move(observer)) {}

StatusReader::~StatusReader() = default;

absl::StatusOr<RunStatus> StatusReader::Read() {
  RETURN_IF_ERROR(CheckIsFolder(fs_, dir_));
  ASSIGN_OR_RETURN(RunStatus status, ReadMachine(0));
  const absl::StatusOr<bool> finished = ListCheckpoints(fs_, dir_, status);
  if (!finished.ok()) status.warnings.emplace_back(finished.status().message());
  AddOtherMachines(status);
  if (status.state == RunState::kUnknown) {
    if (!machines_[0]->has_journal && status.checkpoints.empty() && status.warnings.empty() &&
        status.machines.empty()) {
      return absl::NotFoundError(absl::StrCat(dir_, " is no run directory: it has neither ",
                                              kJournalName, " nor a checkpoint in checkpoints/."));
    }
    if (finished.value_or(false)) status.state = RunState::kFinished;
  }
  WarnIfMoved(fs_, dir_, status);
  MentionLaterRuns(fs_, dir_, status);
  ReconcileSteps(machines_[0]->tally.saved_step(), status);
  if (status.mirror) status.mirror->may_upload_late = MirrorMayUploadLate(fs_, dir_);
  ReconcileTiers(status);
  EstimatePace(status);
  return status;
}

absl::StatusOr<RunStatus> StatusReader::ReadMachine(int number) {
  std::unique_ptr<Machine>& machine = machines_[number];
  if (machine == nullptr || machine->reader.Replaced()) {
    machine = std::make_unique<Machine>(HomeOf(dir_, number));
  }
  JournalReader& reader = machine->reader;
  LockOptions lock;
  lock.machine = number;

  // The lock is read on both sides, so that a run that starts or ends meanwhile is not called
  // killed.
  std::optional<pb::LockHolder> holder = RunLock::Holder(fs_, dir_, lock);
  absl::Status read = reader.Read(holder.has_value(), [&](const pb::Event& event) {
    machine->tally.Add(event);
    if (observer_ && number == 0) observer_(event, machine->from_journal.timeline);
  });
  if (!read.ok() && !absl::IsNotFound(read)) return read;
  machine->has_journal = read.ok();
  if (!holder) holder = RunLock::Holder(fs_, dir_, lock);

  RunStatus status = machine->from_journal;
  if (const int64_t lost = reader.unreadable_lines(); lost > 0) {
    status.warnings.push_back(absl::StrCat(
        lost, " of the ", lost + reader.events(), " lines of ", reader.path(),
        " cannot be read (damaged, or from a later release), so events may be missing here."));
  }
  if (const std::string& error = machine->tally.save_error(); !error.empty()) {
    status.warnings.push_back(absl::StrCat("The last save failed: ", error));
  }
  if (status.ended) {
    status.state = StateOf(*status.ended);
  } else if (reader.events() > 0) {
    status.state = RunState::kKilled;
  }
  if (holder) NoteHolder(*holder, status);
  return status;
}

void StatusReader::AddOtherMachines(RunStatus& status) {
  std::set<int> numbers;
  for (const std::string& name :
       fs_.List(JoinPath(dir_, kMachinesFolder)).value_or(std::vector<std::string>())) {
    if (int number = 0; absl::SimpleAtoi(name, &number) && number > 0) numbers.insert(number);
  }
  for (const int number : numbers) {
    absl::StatusOr<RunStatus> other = ReadMachine(number);
    if (!other.ok()) {
      status.warnings.emplace_back(other.status().message());
      continue;
    }
    status.machines.push_back(
        {number, other->state, other->host, other->step, other->restarts, other->updated_unix_ms});
    status.warnings.insert(status.warnings.end(), other->warnings.begin(), other->warnings.end());
    MergeFaults(std::move(other->faults), number, status.faults);
  }
}

}  // namespace relight
