#include "recovery/scripts/script_origin.h"

#include "absl/strings/match.h"
#include "base/address.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "recovery/scripts/find.h"

namespace relight {
namespace {

// The word that says what runs: a script, a module, a shell's text, or else the program.
size_t PlaceOfScript(const std::vector<std::string>& command) {
  for (size_t i = 0; i < command.size(); ++i) {
    if (absl::EndsWith(command[i], ".py") || absl::EndsWith(command[i], ".sh")) return i;
  }
  return command.size() > 2 && (command[1] == "-m" || command[1] == "-c") ? 2 : 0;
}

}  // namespace

pb::Origin ScriptOrigin(const std::vector<std::string>& command) {
  const std::string& script = command[PlaceOfScript(command)];
  std::vector<std::string> words = command;
  words[0] = NameOf(script);
  const std::string text =
      ReadWholeFile(RealFileSystem(), AsLocalPath(script), kMaxRecordBytes).value_or("");
  return MakeOrigin(Crc32c(text), words);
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
    const OriginChanges changed = CompareOrigins(then, now);
    if (!changed.any()) return "";
    changes = changed.arguments ? "other arguments" : "another program";
  }
  return changes;
}

}  // namespace relight
