// What goes wrong in the test trainer. NAME=STEP:RANK, or NAME=STEP:RANK+RANK, happens once in a
// run directory, and leaves the file DIR.NAME.RANK as proof.
#pragma once

#include <cstdint>
#include <string>

#include "tests/trainer/flags.h"

class Mishaps {
 public:
  Mishaps(const Flags& flags, int rank) : flags_(flags), rank_(rank) {}

  bool Due(const std::string& name, int64_t step) const;
  void Cause(int64_t step) const;

 private:
  bool Names(const std::string& name, int64_t step) const;
  std::string Proof(const std::string& name, int rank) const;
  void CrashTogether() const;
  void DieOnceAPartIsBegun() const;

  const Flags& flags_;
  int rank_;
};
