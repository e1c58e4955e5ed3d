#include "runtime/link/background_mirror.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/message.h"
#include "base/thread.h"
#include "checkpoint/mirror/pace.h"

namespace relight {

void BackgroundMirror::Request(const RunDirectory& directory, const pb::StateId& saved) {
  const std::lock_guard<std::mutex> lock(mutex_);
  wanted_.emplace(
      Wanted{{fs_, directory.options(), directory.history(), directory.command()}, saved});
  changed_.notify_all();
  if (thread_.joinable() || finishing_) return;
  thread_ = StartThread("relight-mirror", [this] { Work(); });
}

void BackgroundMirror::Finish() {
  if (getpid() != process_) return;  // A forked child does not have the thread.
  std::unique_lock<std::mutex> lock(mutex_);
  if (!thread_.joinable()) return;
  std::thread thread = std::move(thread_);
  finishing_ = true;
  changed_.notify_all();
  lock.unlock();
  thread.join();
  lock.lock();
  finishing_ = false;
}

void BackgroundMirror::Work() {
  MirrorHints hints;
  std::unique_lock<std::mutex> lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return wanted_ || finishing_; });
    if (!wanted_) return;
    Wanted wanted = *std::move(wanted_);
    wanted_.reset();
    lock.unlock();

    const absl::Time began = absl::Now();
    hints.saved = wanted.saved;
    const MirrorResult result = wanted.directory.UpdateMirror(hints);
    for (const std::string& warning : result.warnings) Say(warning);
    if (!result.status.ok()) Say("could not update the mirror: ", result.status.message());
    const absl::Duration pause =
        began + TimeToNextPass(fs_, wanted.directory.options().mirror(), result.sent_bytes) -
        absl::Now();
    hints.thorough = !result.status.ok();

    lock.lock();
    changed_.wait_for(lock, absl::ToChronoNanoseconds(pause), [&] { return finishing_; });
    hints.paced = pause > absl::ZeroDuration() && wanted_;
  }
}

}  // namespace relight
