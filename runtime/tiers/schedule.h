// When a checkpoint is due. No I/O and no clock of its own. For the training thread.
#pragma once

#include <cstdint>

#include "proto/options.pb.h"

namespace relight {

class Schedule {
 public:
  enum Need {
    kNone,
    kWhenFree,  // As soon as it costs training no wait.
    kNow,       // This very state.
  };

  Schedule(const pb::Options& options, int64_t first_step, int64_t last_checkpoint_ns);

  // Once for each boundary. What it asks for stays owed: kWhenFree until any save has Begun, and
  // kNow until the state at hand is Taken.
  Need At(int64_t step, int64_t now_ns, bool disk_busy);
  void Ask(Need need);

  void Taken() { owed_ = kNone; }
  void Begun(int64_t now_ns);
  void Ended(bool ok, double seconds, int64_t now_ns);
  // False for a while after a failure.
  bool MayRetry(int64_t now_ns) const { return now_ns >= retry_ns_; }

  int64_t last_checkpoint_ns() const { return last_ns_; }

 private:
  int64_t every_;
  int64_t keep_every_;
  double fixed_seconds_;
  double seconds_;  // 0 for never.
  int64_t last_step_;
  int64_t last_ns_;
  Need owed_ = kNone;
  int failures_ = 0;
  int64_t retry_ns_ = 0;
};

}  // namespace relight
