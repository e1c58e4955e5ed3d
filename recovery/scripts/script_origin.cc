#include "recovery/scripts/script_origin.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "recovery/scripts/find.h"

namespace relight {
namespace {

constexpr size_t kMostArguments = 10'000;  // Their checksums must fit in one message.

// The word that says what runs: a script, a module, a shell's text, or else the program.
size_t PlaceOfScript(const std::vector<std::string>& command) {
  for (size_t i = 0; i < command.size(); ++i) {
    if (absl::EndsWith(command[i], ".py") || absl::EndsWith(command[i], ".sh")) return i;
  }
  return command.size() > 2 && (command[1] == "-m" || command[1] == "-c") ? 2 : 0;
}

}  // namespace

pb::Origin ScriptOrigin(const std::vector<std::string>& command) {
  pb::Origin origin;
  const std::string& script = command[PlaceOfScript(command)];
  origin.add_arguments(Crc32c(NameOf(script)));
  for (size_t i = 1; i < std::min(command.size(), kMostArguments); ++i) {
    origin.add_arguments(Crc32c(command[i]));
  }
  origin.set_program(Crc32c(ReadWholeFile(RealFileSystem(), script, kMaxRecordBytes).value_or("")));
  return origin;
}

pb::StateId ScriptState(const std::string& path) {
  pb::StateId state;
  state.set_step(DescribeScriptCheckpoint(path).modified_ns);
  return state;
}

std::string ChangesSinceEnd(const std::vector<std::string>& command, const pb::StateId& state,
                            const std::vector<pb::RunRecord>& records) {
  const pb::Origin now = ScriptOrigin(command);
  std::string changes;
  for (const pb::RunRecord& record : records) {
    const pb::Origin& then = record.origin();
    if (record.ended().step() != state.step() || then.arguments().empty() ||
        then.arguments(0) != now.arguments(0)) {
      continue;
    }
    const bool same_arguments = absl::c_equal(then.arguments(), now.arguments());
    if (same_arguments && then.program() == now.program()) return "";
    changes = same_arguments ? "another program" : "other arguments";
  }
  return changes;
}

}  // namespace relight
