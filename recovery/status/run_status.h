// Where a run stands, from its journal, its checkpoints and its lock.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/fs/file_system.h"
#include "proto/journal/journal.pb.h"

namespace relight {

enum class RunState { kRunning, kFinished, kStopped, kFailed, kGaveUp, kKilled, kUnknown };

// "gave_up"
std::string_view StateName(RunState state);

struct FaultRecord {
  pb::Event::Failed failed;
  int64_t unix_ms = 0;
  bool injected = false;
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
};

struct RunStatus {
  RunState state = RunState::kUnknown;
  std::optional<int64_t> step;  // Nothing for a script, whose steps cannot be seen.
  std::optional<int64_t> total_steps;
  std::vector<int64_t> checkpoints;  // Rising.
  std::optional<MirrorStatus> mirror;
  std::optional<int64_t> updated_unix_ms;
  std::vector<std::string> warnings;

  // Of the directory's whole life.
  int64_t restarts = 0;
  int64_t injections = 0;  // That fired, whether or not they ended in a fault.
  std::vector<FaultRecord> faults;
  std::vector<int64_t> skipped_steps;

  // Of the last command.
  std::optional<int64_t> pid;  // While it runs.
  std::string host;
  std::optional<pb::Event::Started> started;
  std::optional<pb::Event::Restored> first_restored;
  std::optional<pb::Event::Ended> ended;
};

// Writes nothing. Damage becomes a warning; an error means that `dir` is no run directory, or that
// its journal cannot be read.
absl::StatusOr<RunStatus> ReadRunStatus(FileSystem& fs, const std::string& dir);

}  // namespace relight
