#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace relight {

// Reads a list such as "illegal_address@120,hang@300!,segv@7:0".
absl::StatusOr<std::vector<pb::Injection>> ParseInjections(std::string_view list);

}  // namespace relight
