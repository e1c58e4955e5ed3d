// Messages and descriptors between a supervisor and its workers and helpers.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "google/protobuf/message_lite.h"

namespace relight {

inline constexpr uint32_t kProtocolVersion = 3;

// Holds the socket's name in a worker's environment. Each launch has its own.
inline constexpr char kSocketVariable[] = "RELIGHT_SOCKET";
// The seed that the supervisor gives to a launch. One in its own environment goes to new runs.
inline constexpr char kSeedVariable[] = "_RELIGHT_SEED";

// One end of a Unix sequenced-packet socket. Sends are atomic, so any thread may send.
class Channel {
 public:
  // Only to a listener of the same user.
  static absl::StatusOr<Channel> Connect(const std::string& name);
  static absl::StatusOr<std::pair<Channel, Channel>> Pair();

  Channel() = default;
  explicit Channel(UniqueFd socket) : socket_(std::move(socket)) {}

  // Both block, unless the descriptor is non-blocking; then they give kUnavailable. Receive gives
  // kOutOfRange once the other end has closed and all that it sent has been read.
  absl::Status Send(const google::protobuf::MessageLite& message,
                    const std::vector<int>& descriptors = {}) const;
  absl::Status Receive(google::protobuf::MessageLite& message,
                       std::vector<UniqueFd>* descriptors = nullptr) const;

  int fd() const { return socket_.get(); }
  pid_t peer_pid() const;

 private:
  UniqueFd socket_;
};

// Listens under a new random name in the abstract namespace, which leaves no file behind.
class Listener {
 public:
  static absl::StatusOr<Listener> Create();

  // Does not block. Another user's connection is refused with kPermissionDenied.
  absl::StatusOr<Channel> Accept() const;

  const std::string& name() const { return name_; }
  int fd() const { return socket_.get(); }

 private:
  UniqueFd socket_;
  std::string name_;
};

}  // namespace relight
