// The supervisor's side of work done by `relight helper`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "proto/helper/helper.pb.h"
#include "recovery/process/helper.h"
#include "recovery/supervisor/surroundings.h"

namespace relight {

inline constexpr char kHelperCommand[] = "helper";

// One at a time. However the helper fails, a reply with an error comes from the loop.
class HelperCall {
 public:
  using Done = std::function<void(const pb::HelperReply&)>;

  explicit HelperCall(Surroundings& around) : around_(around) {}

  void Start(const pb::HelperRequest& request, const std::vector<int>& descriptors,
             absl::Duration limit, Done done);
  // Ends the helper. `done` is still called, once it is gone.
  void Abort();

  bool running() const { return helper_ != nullptr || failed_start_.active(); }
  absl::Duration elapsed() const { return Since(started_ns_); }

 private:
  Surroundings& around_;
  std::unique_ptr<Helper> helper_;
  EventLoop::Watch failed_start_;
  int64_t started_ns_ = 0;
};

// Waits for the reply. A stop request ends the wait with kCancelled.
absl::StatusOr<pb::HelperReply> CallHelper(Surroundings& around, const pb::HelperRequest& request,
                                           absl::Duration limit);

}  // namespace relight
