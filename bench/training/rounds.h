// Where the time goes in a round: from one fault, through a standby's takeover, to the next.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "bench/training/trial.h"

namespace relight::bench {

// One sample for each round.
struct Rounds {
  Samples seconds;
  Samples steps;  // By which the run got further.
  // Seconds by cause. They add up to what a round took beyond its steps at the bare pace.
  std::vector<std::pair<std::string, Samples>> losses;
};

Rounds RoundsOf(const Trial& trial, int faults, double bare_step);

}  // namespace relight::bench
