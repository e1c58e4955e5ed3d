// The process that puts the layer's paths into a command's system calls.
#pragma once

#include "recovery/overlay/overlay.h"

namespace relight::overlay {

// Has this process and its descendants traced. Returns an errno. The tracer is no child of the
// command, which so keeps its place in the process tree.
int StartTracer(const Overlay& overlay);

}  // namespace relight::overlay
