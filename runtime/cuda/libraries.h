// The names of CUDA's libraries, and of the statuses that some of them cannot name themselves.
#pragma once

#include <string>
#include <string_view>

#include "relight/relight.h"

namespace relight {

std::string_view LibraryName(relight_api api);

// Such as "CUFFT_ALLOC_FAILED", by which a log shows an out-of-memory. Empty if it is not known.
std::string StatusName(relight_api api, int status);

}  // namespace relight
