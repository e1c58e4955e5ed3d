#include "recovery/process/hook_runner.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace relight {
namespace {

std::string_view LastLine(std::string_view text) {
  text = absl::StripTrailingAsciiWhitespace(text);
  return text.substr(text.rfind('\n') + 1).substr(0, 300);
}

}  // namespace

void HookRunner::Post(std::string json) {
  if (command_.empty()) return;
  queue_.push_back(std::move(json) + "\n");
  if (queue_.size() > kMaxQueued) {
    queue_.pop_front();
    if (!std::exchange(overflowing_, true)) {
      warn_("the --on-event command cannot keep up; dropping the oldest events");
    }
  }
  StartNext();
}

void HookRunner::Finish(absl::Duration limit) {
  if (loop_.RunUntil([this] { return idle(); }, limit)) return;
  const size_t left = queue_.size() + 1;
  queue_.clear();
  running_.reset();
  warn_(absl::StrCat("gave up waiting for the --on-event command, with ", left,
                     left == 1 ? " event" : " events", " to go"));
}

void HookRunner::StartNext() {
  while (running_ == nullptr && !queue_.empty()) {
    HelperJob job;
    job.argv = {"sh", "-c", command_};
    job.program = "/bin/sh";
    job.time_limit = time_limit_;
    job.shielded = false;  // It would pass the ignored signals on to whatever it starts.
    job.input = std::move(queue_.front());
    queue_.pop_front();
    auto started = Helper::Start(loop_, job, [this](const HelperResult& result) {
      running_.reset();
      if (!result.status.ok()) {
        const std::string_view reason = LastLine(result.errors);
        warn_(absl::StrCat("the --on-event command ", result.status.message(),
                           reason.empty() ? "" : ": ", reason));
      }
      StartNext();
    });
    if (started.ok()) {
      running_ = *std::move(started);
    } else {
      warn_(absl::StrCat("cannot run the --on-event command: ", started.status().message()));
    }
  }
  if (queue_.empty()) overflowing_ = false;
}

}  // namespace relight
