// Notices that an attempt has stopped getting anywhere.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "proto/options.pb.h"
#include "recovery/workers/worker.h"

namespace relight {

// Check after every round of the loop; it arranges to have the loop woken when a limit may run out.
// Each check returns what shows a hang, if anything does. For the loop's thread.
class HangWatch {
 public:
  explicit HangWatch(EventLoop& loop) : loop_(loop) {}

  // For a new attempt, and after this process was stopped or kept the worker waiting.
  void Restart();
  // The run hung without progress. If that was a long pause instead, the next attempt gets through.
  void BeMorePatient() { patience_ *= 4; }

  std::optional<std::string> CheckScript(const Worker& worker, const pb::Options& options);
  std::optional<std::string> CheckLibrary(const Worker& worker, const pb::Options& options);

 private:
  void NoteActivity(const Worker& worker);

  EventLoop& loop_;
  EventLoop::Watch wake_;
  absl::Duration wake_limit_;
  int patience_ = 1;
  absl::Duration longest_gap_;

  // The worker's clock may be damaged, so only its changes are used.
  std::tuple<int64_t, int64_t, uint32_t, bool> progress_seen_;
  int64_t moved_ns_ = 0;
  int64_t active_ns_ = 0;
  std::optional<TreeUsage> usage_;
  int64_t usage_ns_ = 0;
};

}  // namespace relight
