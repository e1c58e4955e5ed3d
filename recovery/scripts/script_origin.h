// What a script's command is, and whether another one made its result.
#pragma once

#include <string>
#include <vector>

#include "proto/manifest/manifest.pb.h"

namespace relight {

pb::Origin ScriptOrigin(const std::vector<std::string>& command);

// A script's state goes by the time of its newest checkpoint, at `path`.
pb::StateId ScriptState(const std::string& path);

// Says what has changed, if one of `records` is of this very script, and ended at `state` in
// another way. Empty otherwise: another script, such as an evaluation, may well use that result.
std::string ChangesSinceEnd(const std::vector<std::string>& command, const pb::StateId& state,
                            const std::vector<pb::RunRecord>& records);

}  // namespace relight
