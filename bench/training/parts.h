// The measurements. Each runs its own baseline.
#pragma once

#include <string>
#include <vector>

#include "bench/training/report.h"

namespace relight::bench {

struct Bench {
  std::string scratch;
  bool quick = false;  // Fewer repeats.
  std::vector<Figure> figures;
};

struct Part {
  std::string name;
  void (*measure)(Bench& bench);  // Throws if it cannot.
};

const std::vector<Part>& Parts();

}  // namespace relight::bench
