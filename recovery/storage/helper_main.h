// The body of `relight helper`.
#pragma once

#include <vector>

#include "base/unique_fd.h"
#include "proto/control.pb.h"

namespace relight {

// These can need CUDA, which nothing in this folder links.
struct GpuJobs {
  pb::SaveResult (*save)(const pb::SaveJob&, std::vector<UniqueFd>);
  pb::RescueResult (*rescue)(const pb::RescueJob&, std::vector<UniqueFd>&);
};

// Does what the supervisor asks on kHelperChannelFd, replies, and returns the exit code.
int ServeHelperRequest(const GpuJobs& jobs);

}  // namespace relight
