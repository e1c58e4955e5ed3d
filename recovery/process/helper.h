// Work that needs CUDA or can hang, done in another process with a time limit.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/channel/channel.h"
#include "recovery/loop/event_loop.h"
#include "recovery/process/head_and_tail.h"
#include "recovery/process/pipe.h"
#include "recovery/process/process_tree.h"

namespace relight {

inline constexpr char kHelperCommand[] = "helper";  // The subcommand that serves a HelperRequest.

// Where a helper finds its request and sends its reply: Channel(UniqueFd(kHelperChannelFd)).
inline constexpr int kHelperChannelFd = 3;

struct HelperJob {
  std::vector<std::string> argv;           // Such as {"relight", "save"}.
  std::string program = "/proc/self/exe";  // Empty: argv[0].
  std::map<std::string, std::optional<std::string>> environment;
  absl::Duration time_limit = absl::InfiniteDuration();
  // If set, sent with `descriptors` during Start; neither is needed afterwards.
  const google::protobuf::MessageLite* request = nullptr;
  std::vector<int> descriptors;
  std::string input;  // Its stdin.
  // Deaf to the signals that stop a run, so that a save finishes during a preemption.
  bool shielded = true;
  std::optional<Overlay> overlay;
};

struct HelperResult {
  // OK if it exited with 0; kDeadlineExceeded if it was ended at the limit. The message reads on
  // from a name: "was killed by SIGSEGV".
  absl::Status status;
  Exit exit;
  std::string output;  // Its stdout and stderr; the start and end, if long.
  std::string errors;
  Channel channel;

  // Reads the reply, once. Without one, the error says how the helper ended.
  absl::Status Reply(google::protobuf::MessageLite& reply,
                     std::vector<UniqueFd>* descriptors = nullptr) const;
};

// Out of the terminal's reach. Destroying it, or the death of this process, kills its whole tree.
// For the loop's thread.
class Helper {
 public:
  // Called once, from the loop. It may destroy the helper.
  using Done = std::function<void(HelperResult)>;

  static absl::StatusOr<std::unique_ptr<Helper>> Start(EventLoop& loop, const HelperJob& job,
                                                       Done done);

  // Replaces the time limit, counting from now.
  void SetTimeLimit(absl::Duration limit);

 private:
  struct Capture {
    absl::Status Open(EventLoop& loop);
    std::string Finish();

    Pipe pipe;
    HeadAndTail kept{256 << 10, 256 << 10};
    EventLoop::Watch watch;
  };

  Helper(EventLoop& loop, Done done) : loop_(loop), done_(std::move(done)) {}
  void Finish();

  EventLoop& loop_;
  Done done_;
  Channel channel_;
  Capture output_;
  Capture errors_;
  std::unique_ptr<ProcessTree> tree_;
  EventLoop::Watch deadline_;
  std::optional<absl::Duration> exceeded_;
};

}  // namespace relight
