// What a command is, so that a later one can be compared with it.
#pragma once

#include <string>

#include "checkpoint/store/records.h"
#include "proto/options.pb.h"

namespace relight {

// This command's record, but for its run's name and its end.
pb::RunRecord DescribeCommand(const pb::Options& options, const std::string& working_dir,
                              const pb::Origin& origin);

}  // namespace relight
