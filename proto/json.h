// Messages as the JSON that users see. They must have no map, float or bytes field.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace relight {

// Differs from Protobuf's own mapping where scripts would trip: 64-bit integers are numbers, enums
// are in lower case, fields keep their names, and a field without presence appears even when it is
// zero or empty. Invalid UTF-8 is replaced; NaN and infinity become strings. One line unless
// `pretty`.
std::string ToJson(const google::protobuf::Message& message, bool pretty = false);

// Reads what ToJson wrote, ignoring fields and enum values that it does not know.
absl::Status FromJson(std::string_view text, google::protobuf::Message& message);

// JSON has no such numbers, so they are the strings "NaN", "Infinity" and "-Infinity".
const char* NonFiniteName(double value);

// `text` with each invalid UTF-8 sequence replaced, fit for a string field.
std::string ValidUtf8(std::string_view text);

}  // namespace relight
