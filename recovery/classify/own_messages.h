// Reads Relight's own lines, which a saved log of a supervised run holds.
#pragma once

#include "recovery/classify/findings.h"
#include "recovery/classify/line_match.h"

namespace relight::classify {

// Most of them quote an error that Relight dealt with, or give advice, and count for nothing.
void ReadOwnMessage(const LineMatch& match, Findings& findings);

}  // namespace relight::classify
