// Keeps the mirror up to date, one pass at a time and in the background.
#pragma once

#include <cstdint>
#include <string>

#include "recovery/supervisor/errand.h"
#include "recovery/supervisor/run_directory.h"

namespace relight {

// Does nothing for a run without a mirror, or one that only diagnoses.
class Mirrorer {
 public:
  Mirrorer(Surroundings& around, const RunDirectory& run, Recorder& recorder);

  // There is something new to copy.
  void Request();
  // Looks for changes to a script's own checkpoints from now on.
  void FollowScript();
  // Makes the last pass, waits for it, and says so if the mirror is left behind.
  void Finish(bool uses_library, absl::Duration limit);

 private:
  bool enabled() const;
  void StartPass(bool last);
  void EndPass(const pb::ErrandReply& reply);

  Surroundings& around_;
  const RunDirectory& run_;
  Recorder& recorder_;
  Errand errand_;
  EventLoop::Watch retry_;
  EventLoop::Watch next_look_;
  uint64_t script_signature_ = 0;
  bool wanted_ = false;  // A pass that has yet to start.
  bool finishing_ = false;
  bool aborting_ = false;
  std::string error_;  // Of the latest pass.
  pb::ErrandReply::Mirrored latest_;
};

}  // namespace relight
