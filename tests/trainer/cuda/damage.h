#pragma once

#include "tests/trainer/cuda/arithmetic.h"

namespace relight::test {

// Plays a wild write: flips one bit in each copy of `live` in this process's GPU memory, but not in
// `live` itself. Gives the number of copies.
int DamageCopiesOf(const Region& live);

}  // namespace relight::test
