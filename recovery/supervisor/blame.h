// Which rank of a job failed first. The others fail soon after, for having lost it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "recovery/supervisor/connection.h"

namespace relight {

struct RankFailure {
  Connection* connection;
  // How long the job may live on: for that rank's last words, or for a better culprit to show.
  absl::Duration patience;
};

// Nothing while all is well. What came after `until_ns` is the supervisor's own doing.
std::optional<RankFailure> FirstFailure(const std::vector<Connection*>& ranks, int64_t until_ns);

}  // namespace relight
