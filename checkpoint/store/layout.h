// The names in a run directory or a mirror, as docs/format.md specifies them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "proto/state.pb.h"

namespace relight {

// At the top of a run directory or a mirror.
inline constexpr char kCheckpointsSubdir[] = "checkpoints";
inline constexpr char kFrozenSubdir[] = "frozen";
inline constexpr char kPartsSubdir[] = "parts";
inline constexpr char kLineageSubdir[] = "lineage";
inline constexpr char kSetAsideSubdir[] = "set-aside";
inline constexpr char kScriptsSubdir[] = "scripts";
inline constexpr char kBackupsSubdir[] = "before-restart";
inline constexpr char kEarlierSubdir[] = "earlier";
inline constexpr char kLockName[] = "lock";
inline constexpr char kJournalName[] = "journal.jsonl";
inline constexpr char kRunRecordName[] = "run.pb";
inline constexpr char kMirrorRecordName[] = "mirror.pb";
inline constexpr char kMirrorMarkerName[] = "relight-mirror.txt";

inline constexpr std::string_view kPartialEnding = ".partial";
inline constexpr std::string_view kTrashEnding = ".trash";

// "step-000001200", or "step-000001200-l2-r1" with a lineage and a revision.
std::string CheckpointName(const pb::StateId& id);
std::optional<pb::StateId> ParseCheckpointName(std::string_view name);

// Stands for a run in a path. The run's name comes from a file, so it must not steer the path.
std::string RunTag(std::string_view run_id);

std::string FrozenName(uint64_t frozen_id);
std::optional<uint64_t> ParseFrozenName(std::string_view name);

// Drive shows a second "name.pb" as "name (1).pb" or "name.pb (1)". Gives "name.pb".
std::string WithoutTwinMark(std::string_view name);
// `name` itself for number 0.
std::string TwinName(std::string_view name, int number);

// The paths of the subdirectory, or another name, in `root`, and of its twins. None if `root` is
// missing.
absl::StatusOr<std::vector<std::string>> FindWithTwins(FileSystem& fs, const std::string& root,
                                                       std::string_view name);

}  // namespace relight
