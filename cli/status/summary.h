// The three lines that a run ends with.
#pragma once

#include <string>

#include "proto/journal/journal.pb.h"

namespace relight {

// For the command that has just ended so, from the journal in `dir`. Of a huge one it reads only
// the end. Empty where it would add nothing: the command neither trained with the library nor met a
// fault. `shown_dir` is the directory as the user would type it in a shell.
std::string ClosingSummary(const std::string& dir, const std::string& shown_dir,
                           const pb::Event::Ended& ended);

}  // namespace relight
