#include "proto/channel/packet.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace relight {

absl::Status SendPacket(int socket, std::string bytes, absl::Span<const int> descriptors) {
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
  if (TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) < 0) {
    return absl::ErrnoToStatus(errno, "cannot send a message");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReceivePacket(int socket, std::vector<UniqueFd>& received) {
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
  for (int resets = 0; (size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC)) < 0;) {
    if (errno == ECONNRESET && ++resets > 1) break;
    if (errno != EINTR && errno != ECONNRESET) {
      return absl::ErrnoToStatus(errno, "cannot receive a message");
    }
  }
  if (size <= 0) return absl::OutOfRangeError("the other end has closed");

  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(part) + i * sizeof(int), sizeof(int));
      received.emplace_back(descriptor);
    }
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0) {
    return absl::DataLossError("cannot receive more descriptors. Raise `ulimit -n`.");
  }
  if ((header.msg_flags & MSG_TRUNC) != 0)
    return absl::DataLossError("received too long a message");
  bytes.resize(size);
  return bytes;
}

}  // namespace relight
