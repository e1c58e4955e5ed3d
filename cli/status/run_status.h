// The status of a run, from its journal, its checkpoints and its lock.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/fs/file_system.h"
#include "cli/status/timeline.h"
#include "proto/journal/journal.pb.h"

namespace relight {

enum class RunState { kRunning, kFinished, kStopped, kFailed, kGaveUp, kKilled, kUnknown };

// "gave_up"
std::string_view StateName(RunState state);

struct FaultRecord {
  pb::Event::Failed failed;
  int64_t unix_ms = 0;
  double time = 0;  // On the clock of its machine's Timeline.
  int machine = 0;  // The first whose journal has it.
  bool injected = false;
  std::optional<int64_t> lost_steps;
  // How the next attempt went on: with the library, or from a script's own file.
  std::optional<pb::Event::Restored> restored;
  std::string resumed_file;
};

// As the journal has it. The mirror itself is not touched, since a dead mount would hang.
struct MirrorStatus {
  std::string path;
  std::optional<int64_t> step;       // The newest checkpoint that it holds.
  std::optional<int64_t> lag_steps;  // Nothing without a checkpoint to mirror.
  std::optional<int64_t> synced_unix_ms;
  std::string error;  // Of the last pass.
  bool may_upload_late = false;
};

// The newest state in the device, host or disk tier.
struct TierStatus {
  std::optional<int64_t> step;
  std::optional<int64_t> unix_ms;           // When it was taken or, on disk, written.
  std::optional<double> age_seconds;        // In memory: when the journal last told of it.
  std::optional<pb::Event::Timing> timing;  // In memory only.
};

// One of a job's further machines.
struct MachineStatus {
  int number = 0;
  RunState state = RunState::kUnknown;
  std::string host;
  std::optional<int64_t> step;
  int64_t restarts = 0;
  std::optional<int64_t> updated_unix_ms;
};

struct RunStatus {
  RunState state = RunState::kUnknown;
  std::optional<int64_t> step;  // Nothing for a script, whose steps cannot be seen.
  std::optional<int64_t> total_steps;
  std::vector<int64_t> checkpoints;        // Rising.
  std::optional<double> steps_per_second;  // Of late while it runs, and else on average.
  std::optional<double> seconds_left;      // Of training.
  std::map<pb::Tier, TierStatus> tiers;
  std::optional<MirrorStatus> mirror;
  std::vector<MachineStatus> machines;  // All else is machine 0's, but for `faults`.
  std::optional<int64_t> updated_unix_ms;
  std::vector<std::string> warnings;

  // Of the directory's whole life.
  int64_t restarts = 0;
  int64_t injections = 0;  // That fired, whether or not they ended in a fault.
  std::vector<FaultRecord> faults;
  std::vector<int64_t> skipped_steps;
  Timeline timeline;

  // Of the last command.
  std::optional<int64_t> pid;  // While it runs.
  std::string host;
  std::optional<pb::Event::Started> started;
  std::optional<pb::Event::Restored> first_restored;
  std::optional<pb::Event::Ended> ended;
  std::optional<double> overhead_percent;  // Nothing until it has trained long enough to tell.
};

// Follows a run directory, reading each event once. Writes nothing. Not thread-safe.
class StatusReader {
 public:
  // Sees each of machine 0's events, once the timeline has it.
  using Observer = std::function<void(const pb::Event&, const Timeline&)>;

  explicit StatusReader(const std::string& dir, Observer observer = nullptr);
  ~StatusReader();

  // Damage becomes a warning; an error means that `dir` is no run directory, or that its journal
  // cannot be read.
  absl::StatusOr<RunStatus> Read();

 private:
  struct Machine;

  absl::StatusOr<RunStatus> ReadMachine(int number);
  void AddOtherMachines(RunStatus& status);

  FileSystem& fs_ = RealFileSystem();
  std::string dir_;
  Observer observer_;
  std::map<int, std::unique_ptr<Machine>> machines_;
};

}  // namespace relight
