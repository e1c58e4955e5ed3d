// Runs the user's --on-event command for the events of all of a command's runs.
#pragma once

#include <memory>
#include <string>

#include "proto/journal/journal.pb.h"
#include "recovery/loop/file_thread.h"
#include "recovery/loop/stop_request.h"
#include "recovery/process/hook_runner.h"

namespace relight {

// For the loop's thread.
class EventHook {
 public:
  EventHook(EventLoop& loop, Console& console, FileThread& files)
      : loop_(loop), console_(console), files_(files) {}

  void Set(const std::string& command);
  // Behind all that has been written, since the hook may read the journal.
  void Post(const pb::Event& event);
  // Waits for it to get through its events.
  void Finish(StopRequest& stop, absl::Duration limit);

 private:
  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  std::string command_;
  std::unique_ptr<HookRunner> runner_;
};

}  // namespace relight
