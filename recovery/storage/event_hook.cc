#include "recovery/storage/event_hook.h"

#include "proto/json.h"

namespace relight {

void EventHook::Set(const std::string& command) {
  if (command.empty() || command == command_) return;
  command_ = command;
  runner_ = std::make_unique<HookRunner>(
      loop_, command, [this](const std::string& warning) { console_.Say(warning); });
}

void EventHook::Post(const pb::Event& event) {
  if (runner_ == nullptr) return;
  files_.Call(absl::OkStatus,
              [this, json = ToJson(event)](const absl::Status&) { runner_->Post(json); });
}

void EventHook::Finish(StopRequest& stop, absl::Duration limit) {
  if (runner_ == nullptr) return;
  files_.Wait(absl::OkStatus).IgnoreError();
  stop.Await([this] { return runner_->idle(); }, limit);
  runner_->Finish(absl::ZeroDuration());
}

}  // namespace relight
