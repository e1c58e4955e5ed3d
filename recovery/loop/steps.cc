#include "recovery/loop/steps.h"

#include <optional>

namespace relight {

void InOrder(std::vector<Step> steps, const Done& done) {
  if (steps.empty()) return done(absl::OkStatus());
  const Step first = std::move(steps.front());
  steps.erase(steps.begin());
  first([rest = std::move(steps), done](const absl::Status& status) {
    status.ok() ? InOrder(rest, done) : done(status);
  });
}

absl::Status RunToEnd(EventLoop& loop, const Step& step) {
  std::optional<absl::Status> result;
  step([&](absl::Status status) { result = std::move(status); });
  loop.RunUntil([&] { return result.has_value(); });
  return *result;
}

}  // namespace relight
