// What a helper process does for the supervisor: write a snapshot to disk.
#pragma once

#include <vector>

#include "base/unique_fd.h"
#include "proto/control.pb.h"

namespace relight {

// Starts CUDA only if the newest good state is in GPU memory alone.
pb::SaveResult RunSaveJob(const pb::SaveJob& job, std::vector<UniqueFd> descriptors);

}  // namespace relight
