// Passes over Protobuf's wire format that allocate nothing for a field. They follow only our own
// messages, none of which holds itself, so their depth is bounded. Errors are DataLoss.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "google/protobuf/descriptor.h"

namespace relight {

// Limits what parsing would allocate: two bytes on disk can become a hundred in memory.
absl::Status CheckFieldCounts(std::string_view message, const google::protobuf::Descriptor& type);

// The message without these fields, at whatever depth.
absl::StatusOr<std::string> WithoutFields(
    std::string_view message, const google::protobuf::Descriptor& type,
    absl::Span<const google::protobuf::FieldDescriptor* const> fields);

}  // namespace relight
