// What kind of store lies behind an address.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace relight {

// The defaults are the cautious answers, for as long as rclone cannot tell.
struct RemoteFeatures {
  bool has_checksums = false;
  bool may_be_drive = true;
  bool is_s3 = false;
  bool has_buckets = false;
  bool path_names_bucket = false;  // Or else the address's top is a bucket, or lies in one.
};

// Asks rclone once for each remote.
absl::StatusOr<RemoteFeatures> FeaturesOf(const std::string& address);

}  // namespace relight
