// RUN_DIR/journal.jsonl: what happened in a run, one event a line.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "checkpoint/store/layout.h"
#include "proto/journal/journal.pb.h"

namespace relight {

inline constexpr char kMachinesFolder[] = "machines";

// The folder for a machine's journal and logs. The first machine's is `run_dir` itself.
std::string HomeOf(const std::string& run_dir, int machine);

// Visits the events in order, in flat memory. Lines that are torn, damaged or of an unknown event
// are passed over. Gives kNotFound if `run_dir` has no journal.
absl::Status ReadJournal(const std::string& run_dir,
                         absl::FunctionRef<void(const pb::Event&)> visit);

enum class Durability { kLazy, kSynced };

// Adds a line, also after a torn one. `run_dir` must exist. With kSynced the event survives power
// loss once this returns OK.
absl::Status AppendToJournal(const std::string& run_dir, const pb::Event& event,
                             Durability durability = Durability::kLazy);

}  // namespace relight
