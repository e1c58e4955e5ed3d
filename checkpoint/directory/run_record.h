// What a command is, so that a later one can be compared with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/store/records.h"
#include "proto/options.pb.h"

namespace relight {

// `program` is the checksum of its file, or 0 if that is unknown.
pb::Origin MakeOrigin(uint32_t program, const std::vector<std::string>& arguments);

struct OriginChanges {
  bool arguments = false;
  bool program = false;  // Also if just one of the two is unknown.
  bool programs_known = false;

  bool any() const { return arguments || program; }
};

OriginChanges CompareOrigins(const pb::Origin& a, const pb::Origin& b);

// This command's record, but for its run's name and its end.
pb::RunRecord DescribeCommand(const pb::Options& options, const std::string& working_dir,
                              const pb::Origin& origin);

}  // namespace relight
