// Sends each event to the journal and to the user's hook.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "recovery/journal/journal.h"
#include "recovery/process/hook_runner.h"
#include "recovery/supervisor/surroundings.h"

namespace relight {

class EventSink {
 public:
  explicit EventSink(Surroundings& around) : around_(around) {}

  // Starts writing to `dir`, beginning with this command's first events: the directory may
  // only become known once the program is running.
  void Attach(const pb::Options& options, const std::string& dir);
  void SetHook(const std::string& command);
  void set_attempt(int attempt) { attempt_ = attempt; }

  // A journal that cannot be written gets a warning, and does not stop training.
  void Record(pb::Event event) { Write(std::move(event), Durability::kLazy).IgnoreError(); }
  absl::Status RecordDurably(pb::Event event) {
    return Write(std::move(event), Durability::kSynced);
  }

  // Waits for the hook to get through its events.
  void Finish(absl::Duration limit);

 private:
  struct Allowance {
    double values;
    int64_t topped_up_ns;
  };

  absl::Status Write(pb::Event event, Durability durability);
  absl::Status Append(const pb::Event& event, Durability durability);
  bool MayRecordMeasurement(const std::string& name);

  Surroundings& around_;
  std::string dir_;
  int attempt_ = 0;
  std::vector<pb::Event> first_events_;
  bool failing_ = false;
  std::map<std::string, Allowance> allowances_;  // By metric. Timings have the empty name.
  std::string hook_command_;
  std::unique_ptr<HookRunner> hook_;
};

}  // namespace relight
