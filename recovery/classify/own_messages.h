// Reads Relight's own lines, in the saved log of a run.
#pragma once

#include "recovery/classify/findings.h"
#include "recovery/classify/line_match.h"

namespace relight::classify {

// Verdicts and refusals count. Most other lines quote an error that Relight dealt with, or give
// advice, and count for nothing.
void ReadOwnMessage(const LineMatch& match, Findings& findings);

}  // namespace relight::classify
