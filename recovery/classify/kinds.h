// The kinds of failure, in words.
#pragma once

#include <string>
#include <string_view>

#include "proto/fault.pb.h"

namespace relight {

// "context_fault". NO_FAILURE is "none".
std::string KindName(pb::FailureKind kind);

// What the user should do about `kind`, where nothing more specific is known.
std::string_view AdviceFor(pb::FailureKind kind);

}  // namespace relight
