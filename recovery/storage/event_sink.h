// Sends each event to the journal and to the user's hook.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "recovery/journal/journal.h"
#include "recovery/loop/file_thread.h"
#include "recovery/loop/stop_request.h"
#include "recovery/process/hook_runner.h"

namespace relight {

// Events reach the journal in order, a moment later. For the loop's thread.
class EventSink {
 public:
  EventSink(EventLoop& loop, Console& console, FileThread& files)
      : loop_(loop), console_(console), files_(files) {}

  // Starts writing to `dir`, beginning with this command's first events: the directory may
  // only become known once the program is running.
  void Attach(const pb::Options& options, const std::string& dir);
  void SetHook(const std::string& command);
  void set_attempt(int attempt) { attempt_ = attempt; }

  // A journal that cannot be written gets a warning, and does not stop training.
  // With `when_durable` the event is synced, and that is called afterwards, also if it failed.
  void Record(pb::Event event, const std::function<void()>& when_durable = nullptr);

  // Waits for the hook to get through its events.
  void Finish(StopRequest& stop, absl::Duration limit);

 private:
  struct Allowance {
    double values;
    int64_t topped_up_ns;
  };

  void Append(const pb::Event& event, const std::function<void()>& when_durable);
  bool MayRecordMeasurement(const std::string& name);

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  std::string dir_;
  int attempt_ = 0;
  std::vector<pb::Event> first_events_;
  bool failing_ = false;
  std::map<std::string, Allowance> allowances_;  // By metric. Timings have the empty name.
  std::string hook_command_;
  std::unique_ptr<HookRunner> hook_;
};

}  // namespace relight
