// A shortcut around Protobuf's JSON parser, which looks its types up anew for every line.
#pragma once

#include <string_view>

#include "google/protobuf/message.h"

namespace relight {

// Reads into an empty `message` what ToJson writes for an event. For anything else, valid or not,
// it gives false and leaves `message` empty: FromJson decides then.
bool FromJsonQuickly(std::string_view json, google::protobuf::Message& message);

}  // namespace relight
