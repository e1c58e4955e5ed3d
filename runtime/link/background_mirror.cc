#include "runtime/link/background_mirror.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/message.h"
#include "base/thread.h"
#include "checkpoint/fs/rclone/stores.h"
#include "checkpoint/mirror/pace.h"

namespace relight {

void BackgroundMirror::Request(const RunDirectory& directory,
                               const std::optional<pb::StateId>& saved, bool last) {
  const std::lock_guard<std::mutex> lock(mutex_);
  wanted_.emplace(
      Wanted{{fs_, directory.options(), directory.history(), directory.command()}, saved, last});
  changed_.notify_all();
  if (!std::exchange(working_, true)) StartThread("relight-mirror", [this] { Work(); }).detach();
}

MirrorResult BackgroundMirror::Finish(absl::Duration limit) {
  if (getpid() != process_) return {};  // A forked child does not have the thread.
  std::unique_lock<std::mutex> lock(mutex_);
  finishing_ = working_;
  changed_.notify_all();
  const auto await = [&](absl::Duration time) {
    return changed_.wait_for(lock, absl::ToChronoNanoseconds(time), [&] { return !working_; });
  };
  if (!given_up_ && await(limit)) return std::exchange(result_, {});
  wanted_.reset();
  // So that rclone does not outlive this process. A call to a mount cannot be ended.
  if (!given_up_.exchange(true)) await(absl::Seconds(1));
  MirrorResult late;
  late.status = absl::DeadlineExceededError("the last copy did not finish in time");
  return late;
}

void BackgroundMirror::Work() {
  CancelStoreCallsWhile(given_up_);
  MirrorHints hints;
  std::unique_lock<std::mutex> lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return wanted_ || finishing_; });
    given_up_ = false;
    if (!wanted_) break;
    Wanted wanted = *std::move(wanted_);
    wanted_.reset();
    lock.unlock();

    const absl::Time began = absl::Now();
    hints.saved = wanted.saved;
    hints.last = wanted.last;
    const MirrorResult result = wanted.directory.UpdateMirror(hints);
    if (!wanted.last && !given_up_) {
      for (const std::string& warning : result.warnings) Say(warning);
      if (!result.status.ok()) Say("could not update the mirror: ", result.status.message());
    }
    const absl::Duration pause =
        began + TimeToNextPass(fs_, wanted.directory.options().mirror(), result.sent_bytes) -
        absl::Now();
    hints.thorough = !result.status.ok();

    lock.lock();
    result_ = result;
    changed_.wait_for(lock, absl::ToChronoNanoseconds(pause), [&] { return finishing_; });
    hints.paced = pause > absl::ZeroDuration() && wanted_;
  }
  working_ = finishing_ = false;
  changed_.notify_all();
}

}  // namespace relight
