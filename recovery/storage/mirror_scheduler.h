// Keeps the mirror up to date, one pass at a time and in the background.
#pragma once

#include <cstdint>
#include <string>

#include "recovery/storage/helper_call.h"
#include "recovery/storage/run_context.h"

namespace relight {

// Does nothing for a run without a mirror, or one that only diagnoses or has yet to start over.
// For the loop's thread.
class MirrorScheduler {
 public:
  MirrorScheduler(EventLoop& loop, Console& console, StopRequest& stop, const RunContext& run,
                  EventSink& events);

  // There is something new to copy. `saved` is the newest checkpoint, if that is the news.
  void Request(const std::optional<pb::StateId>& saved = std::nullopt);
  // After each look at a script's own checkpoints, with their ScriptCheckpointSignature.
  void NoteScriptFiles(uint64_t signature);
  // For a run that the program has left. Done once a pass that begins after this call has ended,
  // or at a stop. If that pass fails, only Finish tries again.
  void CatchUp(const Done& done);
  bool is_behind() const { return wanted_ || !error_.empty(); }
  // Makes the last pass, waits for it, and says so if the mirror is left behind. Then the error has
  // kind kStorage. `record_is_new` asks for a pass that begins after this call.
  absl::Status Finish(bool uses_library, bool record_is_new, absl::Duration limit);

 private:
  bool enabled() const;
  void StartPassInItsTurn();
  void StartPass(bool last);
  void EndPass(const pb::HelperReply& reply);

  EventLoop& loop_;
  Console& console_;
  StopRequest& stop_;
  const RunContext& run_;
  EventSink& events_;
  HelperCall helper_;
  EventLoop::Watch started_over_;
  EventLoop::Watch retry_;
  EventLoop::Watch caught_up_;
  EventLoop::Watch turn_;
  bool awaits_turn_ = false;  // The last pass sent so much that the next must wait.
  bool paced_ = false;        // The next pass has had to.
  bool hurries_ = false;      // The program waits for it.
  uint64_t script_signature_ = 0;
  bool wanted_ = false;  // A pass that has yet to start.
  std::optional<pb::StateId> saved_;
  bool is_anothers_ = false;
  bool has_passed_ = false;  // Without an error.
  bool finishing_ = false;
  bool aborting_ = false;
  std::string error_;  // Of the latest pass.
  pb::HelperReply::Mirrored latest_;
};

}  // namespace relight
