#include "recovery/channel/channel.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace relight {
namespace {

constexpr size_t kMaxDescriptors = 253;       // The kernel's limit.
constexpr size_t kMaxMessageBytes = 200'000;  // About a socket's default buffer.

struct Address {
  explicit Address(const std::string& name) {
    const size_t copied = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    length = offsetof(sockaddr_un, sun_path) + 1 + copied;
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t length;
};

ucred PeerOf(int socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t length = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length);
  return peer;
}

absl::StatusOr<Channel> OnlyIfSameUser(UniqueFd socket) {
  if (PeerOf(socket.get()).uid != geteuid()) {
    return absl::PermissionDeniedError("the other end of the socket belongs to another user");
  }
  return Channel(std::move(socket));
}

}  // namespace

absl::StatusOr<Channel> Channel::Connect(const std::string& name) {
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const Address address(name);
  if (!fd.valid() || TEMP_FAILURE_RETRY(connect(fd.get(), address.get(), address.length)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot reach the supervisor");
  }
  return OnlyIfSameUser(std::move(fd));
}

absl::StatusOr<std::pair<Channel, Channel>> Channel::Pair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "socketpair");
  }
  return std::pair(Channel(UniqueFd(ends[0])), Channel(UniqueFd(ends[1])));
}

absl::Status Channel::Send(const google::protobuf::MessageLite& message,
                           const std::vector<int>& descriptors) const {
  // The leading byte keeps an empty message apart from the end of the stream.
  std::string bytes = "R";
  message.AppendToString(&bytes);
  if (bytes.size() > kMaxMessageBytes || descriptors.size() > kMaxDescriptors) {
    return absl::InvalidArgumentError(absl::StrCat(message.GetTypeName(), " is too large to send"));
  }
  iovec data{bytes.data(), bytes.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(kMaxDescriptors * sizeof(int))] = {};
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  if (!descriptors.empty()) {
    const size_t size = descriptors.size() * sizeof(int);
    header.msg_control = control;
    header.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(rights), descriptors.data(), size);
  }
  if (TEMP_FAILURE_RETRY(sendmsg(fd(), &header, MSG_NOSIGNAL)) < 0) {
    return absl::ErrnoToStatus(errno, "cannot send a message");
  }
  return absl::OkStatus();
}

absl::Status Channel::Receive(google::protobuf::MessageLite& message,
                              std::vector<UniqueFd>* descriptors) const {
  std::string bytes(kMaxMessageBytes, '\0');
  iovec data{bytes.data(), bytes.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(kMaxDescriptors * sizeof(int))];
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = control;
  header.msg_controllen = sizeof control;
  ssize_t size = 0;
  // A peer that died with unread messages shows one ECONNRESET, ahead of what it had sent.
  for (int resets = 0; (size = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC)) < 0;) {
    if (errno == ECONNRESET && ++resets > 1) break;
    if (errno != EINTR && errno != ECONNRESET) {
      return absl::ErrnoToStatus(errno, "cannot receive a message");
    }
  }
  if (size <= 0) return absl::OutOfRangeError("the other end has closed");

  std::vector<UniqueFd> received;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(part) + i * sizeof(int), sizeof(int));
      received.emplace_back(descriptor);
    }
  }
  if ((header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0 ||
      !message.ParseFromArray(bytes.data() + 1, static_cast<int>(size - 1))) {
    return absl::DataLossError("received a malformed message");
  }
  if (descriptors != nullptr) *descriptors = std::move(received);
  return absl::OkStatus();
}

pid_t Channel::peer_pid() const { return PeerOf(fd()).pid; }

absl::StatusOr<Listener> Listener::Create() {
  uint64_t nonce = 0;
  if (getrandom(&nonce, sizeof nonce, 0) < 0) return absl::ErrnoToStatus(errno, "getrandom");
  Listener listener;
  listener.name_ = absl::StrCat("relight-", getpid(), "-", absl::Hex(nonce));
  listener.socket_.reset(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const Address address(listener.name_);
  if (!listener.socket_.valid() || bind(listener.fd(), address.get(), address.length) != 0 ||
      listen(listener.fd(), 64) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on a Unix socket");
  }
  return listener;
}

absl::StatusOr<Channel> Listener::Accept() const {
  UniqueFd socket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket.valid()) return absl::ErrnoToStatus(errno, "accept");
  return OnlyIfSameUser(std::move(socket));
}

}  // namespace relight
