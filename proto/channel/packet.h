// Bytes and descriptors on a Unix sequenced-packet socket.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/unique_fd.h"

namespace relight {

inline constexpr size_t kMaxDescriptors = 253;       // The kernel's limit.
inline constexpr size_t kMaxMessageBytes = 200'000;  // About a socket's default buffer.

absl::Status SendPacket(int socket, std::string bytes, absl::Span<const int> descriptors = {});

// Adds the packet's descriptors to `received`. OutOfRange once the other end has closed.
absl::StatusOr<std::string> ReceivePacket(int socket, std::vector<UniqueFd>& received);

}  // namespace relight
