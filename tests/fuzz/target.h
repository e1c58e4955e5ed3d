// The fuzzing targets. They share one binary, and $FUZZ_TARGET picks one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace relight::fuzz {

struct Target {
  void (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();
};

extern const Target kCheckpoint;  // Manifests, tensor files, the other records, names and fstab.
extern const Target kSlot;
extern const Target kLog;
extern const Target kJournalAndOptions;

// Ends the run as a finding unless `holds`.
void Require(bool holds, const char* promise);

}  // namespace relight::fuzz
