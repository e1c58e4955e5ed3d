#include "proto/channel/channel.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "base/status_macros.h"
#include "proto/channel/packet.h"

namespace relight {
namespace {

// A packet's leading byte, which also keeps an empty message apart from the end of the stream.
constexpr char kPlain = 'R';
// Its one descriptor is a socket, in which further packets hold the message's descriptors.
constexpr char kIndirect = 'I';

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

// Each worker will bring its snapshots' descriptors. The limit is left alone while there are few
// workers, since the next ones inherit it.
void MakeRoomForWorkers(int newest_descriptor) {
  constexpr rlim_t kHeadroom = 16;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || newest_descriptor * kHeadroom < limit.rlim_cur)
    return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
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
  const bool fit = descriptors.size() <= kMaxDescriptors;
  std::string bytes(1, fit ? kPlain : kIndirect);
  if (!message.AppendToString(&bytes) || bytes.size() > kMaxMessageBytes) {
    return absl::InvalidArgumentError(absl::StrCat(message.GetTypeName(), " is too large to send"));
  }
  if (fit) return SendPacket(fd(), std::move(bytes), descriptors);

  // Not in further packets on this socket, where another thread's could come between them.
  ASSIGN_OR_RETURN(const auto ends, Pair());
  fcntl(ends.first.fd(), F_SETFL, O_NONBLOCK);
  for (size_t at = 0; at < descriptors.size(); at += kMaxDescriptors) {
    RETURN_IF_ERROR(SendPacket(ends.first.fd(), {kPlain},
                               absl::MakeConstSpan(descriptors).subspan(at, kMaxDescriptors)));
  }
  shutdown(ends.first.fd(), SHUT_WR);
  return SendPacket(fd(), std::move(bytes), {ends.second.fd()});
}

absl::Status Channel::Receive(google::protobuf::MessageLite& message,
                              std::vector<UniqueFd>* descriptors) const {
  std::vector<UniqueFd> received;
  ASSIGN_OR_RETURN(const std::string bytes, ReceivePacket(fd(), received));
  if (bytes[0] == kIndirect && received.size() == 1) {
    const UniqueFd holder = std::move(received[0]);
    received.clear();
    fcntl(holder.get(), F_SETFL, O_NONBLOCK);  // The sender is not trusted to have closed it.
    absl::Status status;
    while (status.ok()) status = ReceivePacket(holder.get(), received).status();
    if (!absl::IsOutOfRange(status)) return absl::DataLossError(status.message());
  }
  if (!message.ParseFromArray(bytes.data() + 1, static_cast<int>(bytes.size() - 1))) {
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
      listen(listener.fd(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on a Unix socket");
  }
  return listener;
}

absl::StatusOr<Channel> Listener::Accept() const {
  UniqueFd socket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket.valid()) return absl::ErrnoToStatus(errno, "accept");
  MakeRoomForWorkers(socket.get());
  return OnlyIfSameUser(std::move(socket));
}

}  // namespace relight
