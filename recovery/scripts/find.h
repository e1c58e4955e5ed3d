// Finds the checkpoints that a script writes by itself.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/mirror/script_copies.h"

namespace relight {

// Names that differ only in their numbers, such as step_900.pt and step_2000.pt.
struct NumberedName {
  // A fraction, as in loss=0.25, says nothing of the order, and is not among the numbers.
  explicit NumberedName(std::string_view path);

  std::string series;                                   // "step_#.pt"
  std::vector<std::pair<size_t, std::string>> numbers;  // With their lengths, to compare by value.
};

// The regular files of the checkpoint at `path`, sorted, but for Relight's own. Links to files are
// followed.
std::vector<ScriptCheckpoint> FilesOfScriptCheckpoint(const std::string& path);

// With no bytes if there is nothing at `path`.
ScriptCheckpoint DescribeScriptCheckpoint(const std::string& path);

// The matches of `glob`, newest first. It takes `*`, `?`, `[a-z]`, `{a,b}`, `**` for any depth and
// a leading `~/`. Where times are too close to tell, the numbers in the names decide. Empty matches
// and temporary names (`x.tmp`, `tmp-checkpoint-5`) are left out, and so are the `disowned`.
std::vector<ScriptCheckpoint> FindScriptCheckpoints(
    std::string_view glob, const std::vector<ScriptCheckpoint>& disowned = {});

// The one in its series with the highest number, which may be `checkpoint` itself.
const ScriptCheckpoint& HighestLike(const ScriptCheckpoint& checkpoint,
                                    const std::vector<ScriptCheckpoint>& all,
                                    bool in_any_series = false);

// Changes when a checkpoint appears or is overwritten, but not when an older one is deleted. Zero
// if there is none. Reads no file's contents.
uint64_t ScriptCheckpointSignature(std::string_view glob);

}  // namespace relight
