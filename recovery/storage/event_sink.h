// Sends each event of a run to its journal and to the user's hook.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "recovery/journal/journal.h"
#include "recovery/loop/file_thread.h"
#include "recovery/storage/event_hook.h"

namespace relight {

// Events reach the journal in order, a moment later. For the loop's thread.
class EventSink {
 public:
  EventSink(Console& console, FileThread& files, EventHook& hook)
      : console_(console), files_(files), hook_(hook) {}

  // Starts writing to `dir`, beginning with this command's first events: the directory may
  // only become known once the program is running.
  void Attach(const pb::Options& options, const std::string& dir);
  void SetHook(const std::string& command) { hook_.Set(command); }
  void set_attempt(int attempt) { attempt_ = attempt; }

  // A journal that cannot be written gets a warning, and does not stop training.
  // With `when_durable` the event is synced, and that is called afterwards, also if it failed.
  void Record(pb::Event event, const std::function<void()>& when_durable = nullptr);
  // Not for the hook, which hears of one start and one end however many runs a command has.
  void RecordInJournal(pb::Event event) { Write(event, nullptr); }

 private:
  struct Allowance {
    double values;
    int64_t topped_up_ns;
  };

  void Write(pb::Event& event, const std::function<void()>& when_durable);
  void Append(const pb::Event& event, const std::function<void()>& when_durable);
  bool MayRecordMeasurement(const std::string& name);

  Console& console_;
  FileThread& files_;
  EventHook& hook_;
  std::string dir_;
  int attempt_ = 0;
  std::vector<pb::Event> first_events_;
  bool failing_ = false;
  std::map<std::string, Allowance> allowances_;  // By metric. Timings have the empty name.
};

}  // namespace relight
