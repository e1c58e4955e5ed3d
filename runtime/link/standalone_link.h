#pragma once

#include <memory>

#include "runtime/link/link.h"

namespace relight {

// For a trainer that runs with no supervisor, as under a debugger. Nobody would hold snapshots, so
// it takes none: it writes its checkpoints itself, and resumes from them when it is run again.
std::unique_ptr<Link> MakeStandaloneLink();

}  // namespace relight
