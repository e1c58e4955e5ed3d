// A kernel for code that nvcc does not compile.
#pragma once

#include <cstdint>

namespace relight::test {

// Sets the first `count` values, with one thread for each.
using FillKernel = void (*)(float* values, int64_t count, float value);
FillKernel Fill();

}  // namespace relight::test
