// Included first in all that clang compiles. Abseil changes its layouts under ASan and its calling
// convention under clang, and the archives that we link were built with neither.
#pragma once

#include "absl/base/attributes.h"
#include "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_ATTRIBUTE_TRIVIAL_ABI
#define ABSL_ATTRIBUTE_TRIVIAL_ABI
