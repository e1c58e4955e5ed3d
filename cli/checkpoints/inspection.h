// What `relight inspect` finds, and its two ways of showing it.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "cli/checkpoints/numbers.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {

struct Inspection {
  struct Row {
    pb::Entry entry;
    bool frozen = false;
    std::vector<Number> values;  // If it has only a few.
  };
  std::string path;
  pb::Manifest manifest;
  std::vector<Row> rows;
  uint64_t bytes = 0;
  std::vector<int64_t> steps;  // Of all the run's checkpoints, rising, if the path named a run.
};

void PrintText(const Inspection& inspection, std::ostream& out);
void PrintJson(const Inspection& inspection, std::ostream& out);

}  // namespace relight
