#include "recovery/loop/steps.h"

namespace relight {

void InOrder(std::vector<Step> steps, const Done& done) {
  if (steps.empty()) return done(absl::OkStatus());
  const Step first = std::move(steps.front());
  steps.erase(steps.begin());
  first([rest = std::move(steps), done](const absl::Status& status) {
    status.ok() ? InOrder(rest, done) : done(status);
  });
}

}  // namespace relight
