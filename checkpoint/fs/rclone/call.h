// One run of the rclone program.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "base/unique_fd.h"
#include "checkpoint/fs/rclone/remote.h"

namespace relight {

// For a call that moves next to nothing. A start may be waiting for it.
inline constexpr absl::Duration kAnswerLimit = absl::Seconds(20);

// Its errors name the address and hold no credentials. Only rclone's own "not found" is NotFound.
// A missing rclone has kind kEnvironment, and all else is Unavailable. Not thread-safe.
class RcloneCall {
 public:
  // Runs `rclone WORDS ADDRESS [TARGET]`. `action` completes "cannot ... ADDRESS". Without `input`,
  // Write supplies that.
  static absl::StatusOr<std::unique_ptr<RcloneCall>> Start(std::string_view action,
                                                           const std::string& address,
                                                           std::vector<std::string> words,
                                                           const UniqueFd& input = {},
                                                           const std::string& target = "");
  // This thread's calls fail while `cancelled` is set.
  static void CancelWhile(const std::atomic<bool>& cancelled);
  // Kills it if it still runs.
  ~RcloneCall();

  absl::Status Write(std::string_view bytes);
  // Fills `into` from its output, and gives how much there was: less only at the end.
  absl::StatusOr<size_t> Read(absl::Span<char> into, absl::Time deadline = absl::InfiniteFuture());
  // Ends its input, and gives the rest of its output once it has succeeded.
  absl::StatusOr<std::string> Finish(absl::Duration limit = absl::InfiniteDuration());

 private:
  RcloneCall() = default;

  absl::Status Error(std::string_view why) const;
  std::string LastComplaint() const;

  std::string what_;
  Variables variables_;
  pid_t pid_ = 0;
  UniqueFd socket_;  // Unlike a pipe, it raises no SIGPIPE, and ends even if a fork holds it.
  UniqueFd complaints_;
};

// Start, and then Finish.
absl::StatusOr<std::string> CallRclone(std::string_view action, const std::string& address,
                                       std::vector<std::string> words,
                                       absl::Duration limit = absl::InfiniteDuration());

}  // namespace relight
