// What the journal says of the commands that had the run directory before this one.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "proto/journal/journal.pb.h"

namespace relight {

struct EarlierCommands {
  static EarlierCommands Read(const std::string& dir);

  std::optional<pb::Event::Started> last;
  std::optional<int64_t> saved_step;
  std::multiset<std::pair<std::string, int64_t>> fired_injections;

  // What the last one had carried out when it was stopped or killed.
  bool fresh = false;
  std::optional<int64_t> resume_step;
};

}  // namespace relight
