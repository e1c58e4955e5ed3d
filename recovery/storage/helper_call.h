// The supervisor's side of work done by `relight helper`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "proto/helper/helper.pb.h"
#include "recovery/loop/stop_request.h"
#include "recovery/process/helper.h"

namespace relight {

// One at a time. However the helper fails, a reply with an error comes from the loop. For the
// loop's thread.
class HelperCall {
 public:
  using OnReply = std::function<void(const pb::HelperReply&)>;
  using OnResult = std::function<void(absl::StatusOr<pb::HelperReply>)>;

  HelperCall(EventLoop& loop, Console& console) : loop_(loop), console_(console) {}

  void Start(const pb::HelperRequest& request, const std::vector<int>& descriptors,
             absl::Duration limit, OnReply on_reply);
  // Ends the helper. `on_reply` is still called, once it is gone.
  void Abort();

  // For a reply that is of no use if it has an error. Once `give_up` holds, gives kCancelled.
  void Ask(const pb::HelperRequest& request, absl::Duration limit, std::function<bool()> give_up,
           const OnResult& on_result);
  // The same, but runs the loop until the result is there or a stop is requested.
  absl::StatusOr<pb::HelperReply> Wait(const pb::HelperRequest& request, absl::Duration limit,
                                       const StopRequest& stop);

  // Those that came with the last reply.
  std::vector<UniqueFd> TakeDescriptors() { return std::exchange(returned_, {}); }
  bool running() const { return helper_ != nullptr || failed_start_.active(); }
  absl::Duration elapsed() const { return Since(started_ns_); }

 private:
  EventLoop& loop_;
  Console& console_;
  std::unique_ptr<Helper> helper_;
  EventLoop::Watch failed_start_;
  EventLoop::Watch give_up_;
  std::vector<UniqueFd> returned_;
  int64_t started_ns_ = 0;
};

}  // namespace relight
