// Notices that an attempt has stopped getting anywhere.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "proto/options.pb.h"
#include "recovery/policy/hang.h"
#include "recovery/workers/worker.h"

namespace relight {

// Time in which the worker is paused does not count. For the loop's thread.
class HangWatch {
 public:
  HangWatch(EventLoop& loop, Console& console) : loop_(loop), console_(console) {}

  // For a new attempt, and after this process kept the worker waiting.
  void Restart();
  // After this process was stopped.
  void NotePause();
  Patience& patience() { return patience_; }

  // Call it after every round of the loop; it has the loop woken for its next look. Gives what
  // shows a hang, if anything does.
  std::optional<std::string> Check(const Worker& worker, bool uses_library,
                                   const pb::Options& options);

 private:
  std::optional<std::string> CheckScript(const Worker& worker, absl::Duration limit);
  std::optional<std::string> CheckLibrary(const Worker& worker, const pb::Options& options);
  void NoteMovement();
  void NoteActivity(const Worker& worker);

  EventLoop& loop_;
  Console& console_;
  EventLoop::Watch wake_;
  absl::Duration interval_;
  int64_t looked_ns_ = 0;
  int64_t paused_ns_ = 0;  // The last time at which the job was known to be paused.
  bool pause_told_ = false;
  Patience patience_;
  absl::Duration longest_gap_;

  // The worker's clock may be damaged, so only its changes show movement.
  std::tuple<int64_t, int64_t, uint32_t, bool> progress_seen_;
  absl::Duration still_;  // Since the worker last moved.
  absl::Duration quiet_;  // Since that, or any other sign of life.
  std::optional<TreeUsage> usage_;
  int64_t usage_ns_ = 0;
};

}  // namespace relight
