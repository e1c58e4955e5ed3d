#include "recovery/storage/mirror_scheduler.h"

#include <utility>

#include "base/error.h"
#include "checkpoint/store/lineage.h"
#include "proto/json.h"
#include "recovery/scripts/send.h"

namespace relight {
namespace {

constexpr absl::Duration kPassLimit = absl::Hours(3);
constexpr absl::Duration kRetryWait = absl::Seconds(30);

// Of a mirror that cannot be seen, the lag is not known.
std::string Lag(const pb::HelperReply::Mirrored& mirrored) {
  return mirrored.has_step() && mirrored.lag_steps() > 0
             ? absl::StrCat(" by ", mirrored.lag_steps(), " steps")
             : "";
}

}  // namespace

MirrorScheduler::MirrorScheduler(EventLoop& loop, Console& console, StopRequest& stop,
                                 const RunContext& run, EventSink& events)
    : loop_(loop),
      console_(console),
      stop_(stop),
      run_(run),
      events_(events),
      helper_(loop, console) {
  // Until the mirror has heard of it, a new machine would resume the old run.
  started_over_ = loop_.When([this] { return run_.has_started_over(); }, [this] { Request(); });
}

bool MirrorScheduler::enabled() const {
  return !run_.options().mirror().empty() && !run_.options().diagnose() && run_.machine() == 0;
}

void MirrorScheduler::Request(const std::optional<pb::StateId>& saved) {
  if (!enabled() || !run_.is_open() || run_.starts_over()) return;
  if (saved) saved_ = saved;
  wanted_ = true;
  if (!helper_.running() && !finishing_) StartPassInItsTurn();
}

void MirrorScheduler::StartPassInItsTurn() {
  paced_ |= awaits_turn_;
  // After a stop signal there is no time to tidy up. A script's files may still be changing.
  const bool last = stop_.signal() != 0 && run_.options().checkpoints().empty();
  if (!awaits_turn_ || hurries_) StartPass(last);
}

void MirrorScheduler::NoteScriptFiles(uint64_t signature) {
  if (std::exchange(script_signature_, signature) != signature || latest_.waiting() > 0) Request();
}

void MirrorScheduler::StartPass(bool last) {
  wanted_ = awaits_turn_ = false;
  retry_ = {};
  turn_ = {};
  pb::HelperRequest request;
  *request.mutable_mirror()->mutable_options() = run_.options();
  *request.mutable_mirror()->mutable_history() = run_.history();
  request.mutable_mirror()->set_last(last);
  // A copy that was cut short may have the name of a whole one.
  request.mutable_mirror()->set_thorough(!has_passed_ || !error_.empty());
  request.mutable_mirror()->set_paced(std::exchange(paced_, false));
  if (run_.record() != nullptr) *request.mutable_mirror()->mutable_record() = *run_.record();
  if (saved_ && !IsAbandoned(run_.history(), *saved_))
    *request.mutable_mirror()->mutable_saved() = *saved_;
  helper_.Start(request, {}, kPassLimit, [this](const pb::HelperReply& reply) {
    if (!std::exchange(aborting_, false)) EndPass(reply);
  });
}

void MirrorScheduler::EndPass(const pb::HelperReply& reply) {
  const bool was_failing = !error_.empty();
  error_ = reply.error();
  is_anothers_ = reply.error_kind() == static_cast<int>(ErrorKind::kMismatched);
  latest_ = reply.mirrored();
  has_passed_ |= error_.empty();
  if (!error_.empty() || was_failing || latest_.has_step() || latest_.files() > 0) {
    pb::Event event;
    pb::Event::Mirrored& mirrored = *event.mutable_mirrored();
    if (latest_.has_step()) mirrored.set_step(latest_.step());
    mirrored.set_error(ValidUtf8(error_));
    mirrored.set_seconds(absl::ToDoubleSeconds(helper_.elapsed()));
    mirrored.set_files(latest_.files());
    events_.Record(std::move(event));
  }
  if (finishing_) return;

  if (error_.empty()) {
    if (was_failing) console_.Say("the mirror has caught up");
  } else {
    if (!was_failing) {
      console_.Say("the mirror is behind", Lag(latest_), ", and will be retried: ", error_);
    }
    retry_ = loop_.After(kRetryWait, [this] { Request(); });
  }
  const absl::Duration pause = absl::Seconds(latest_.seconds_to_next_pass()) - helper_.elapsed();
  awaits_turn_ = pause > absl::ZeroDuration();
  if (awaits_turn_) {
    turn_ = loop_.After(pause, [this] {
      awaits_turn_ = false;
      if (wanted_) StartPass(/*last=*/false);
    });
  }
  if (wanted_) StartPassInItsTurn();
}

void MirrorScheduler::CatchUp(const Done& done) {
  hurries_ = true;
  Request();
  caught_up_ = loop_.When(
      [this] { return !helper_.running() || stop_.requested(); },
      [this, done] {
        retry_ = {};
        hurries_ = false;
        done(helper_.running() ? absl::CancelledError("the run was stopped") : absl::OkStatus());
      });
}

absl::Status MirrorScheduler::Finish(bool uses_library, bool record_is_new, absl::Duration limit) {
  if (!enabled() || run_.starts_over()) return absl::OkStatus();
  finishing_ = true;
  retry_ = {};
  turn_ = {};
  const bool has_glob = !run_.options().checkpoints().empty();
  const auto idle = [this] { return !helper_.running(); };
  if (run_.is_open() && (has_glob || is_behind())) {
    // A pass that is under way may be busy with an older checkpoint.
    aborting_ = helper_.running();
    helper_.Abort();
    if (stop_.Await(idle)) StartPass(/*last=*/true);
    record_is_new = false;
  }
  const auto await_pass = [&] {
    // Only a signal or the time limit, even a late one, shortens the pass's own limit.
    stop_.Await([&] { return idle() || stop_.signal() != 0; });
    if (stop_.Await(idle, limit)) return;
    error_ = "the last copy did not finish in time";
    latest_.set_has_newest(false);
  };
  await_pass();
  if (record_is_new && idle()) {
    StartPass(/*last=*/true);
    await_pass();
  }

  if (error_.empty() && has_passed_ && !latest_.has_newest()) {
    error_ = "the newest checkpoint could not be copied";
  }
  if (!error_.empty() && latest_.has_newest()) {
    console_.Say("the mirror has the newest checkpoint, but is not in order: ", error_);
  } else if (!error_.empty()) {
    const std::string message =
        absl::StrCat("the mirror is left behind", Lag(latest_), ": ", error_,
                     is_anothers_ ? "" : "\nthe same command on this machine brings it up to date");
    console_.Say(message);
    return StorageError(message);
  } else if (!uses_library && latest_.matches() == 0) {
    console_.Say(NothingToMirror(run_.options()));
  }
  return absl::OkStatus();
}

}  // namespace relight
