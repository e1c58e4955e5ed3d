// From a trial's records to the quantities that figures are made of.
#pragma once

#include <string>
#include <vector>

#include "bench/training/trial.h"

namespace relight::bench {

// Throws unless `holds`.
void Require(bool holds, const std::string& otherwise);

double Mean(const Samples& samples);

// Each sample times `factor`, plus `offset`.
Samples Scaled(Samples samples, double factor, double offset = 0);

// One sample for each planted fault.
struct Recoveries {
  Samples seconds;  // From the fault being seen to the end of the resumed step's first kernel.
  Samples redone_steps;
  int by_standby = 0;
  int from_device = 0;
  std::string account;
};

// Throws unless the journal shows exactly the planted faults, and a restore after each.
Recoveries RecoveriesOf(const Trial& trial, int faults);

// What the worker's own notes say that the snapshots into a tier took.
Samples NotedSeconds(const Trial& trial, pb::Tier tier);

// How often each tier was used, by the same notes and the journal's checkpoints.
std::string TiersUsed(const Trial& trial);

}  // namespace relight::bench
