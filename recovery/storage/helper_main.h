// The body of `relight helper`.
#pragma once

#include <vector>

#include "base/unique_fd.h"
#include "proto/control.pb.h"

namespace relight {

// Saving can need CUDA, which nothing in this folder links.
using SaveFunction = pb::SaveResult (*)(const pb::SaveJob&, std::vector<UniqueFd>);

// Does what the supervisor asks on kHelperChannelFd, replies, and returns the exit code.
int ServeHelperRequest(SaveFunction save);

}  // namespace relight
