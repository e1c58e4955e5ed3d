// Figures, as a table and as JSON.
#pragma once

#include <string>
#include <vector>

#include "bench/training/trial.h"

namespace relight::bench {

struct Quantity {
  Samples samples;
  std::string unit;
};

struct Target {
  enum Side { kNone, kAtMost, kAtLeast };
  Side side = kNone;
  double bound = 0;
};

struct Figure {
  std::string name;
  Quantity result;  // Its median is held against the target.
  Target target;
  Quantity measured;  // What the result was worked out from.
  Quantity baseline;
  std::string note = "";
};

struct Report {
  std::string gpu;
  std::vector<Figure> figures;
  std::vector<std::string> errors;
};

// Throws if there are no samples.
double Median(Samples samples);

std::string AsTable(const Report& report);
std::string AsJson(const Report& report);

}  // namespace relight::bench
