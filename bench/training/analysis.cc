#include "bench/training/analysis.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace relight::bench {
namespace {

std::string NameOf(pb::Tier tier) { return absl::AsciiStrToLower(pb::Tier_Name(tier)); }

}  // namespace

void Require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

double Mean(const Samples& samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size();
}

Samples Scaled(Samples samples, double factor, double offset) {
  for (double& sample : samples) sample = sample * factor + offset;
  return samples;
}

Recoveries RecoveriesOf(const Trial& trial, int faults) {
  Recoveries recoveries;
  Samples seen;
  std::vector<std::string> tiers;
  for (const pb::Event& event : trial.journal()) {
    if (event.has_failed()) {
      const pb::Fault& fault = event.failed().fault();
      Require(fault.kind() == pb::CONTEXT_FAULT,
              "a failure that was not planted: " + fault.error());
      seen.push_back(fault.seen_monotonic_ns() * 1e-9);
    } else if (event.has_launched()) {
      recoveries.by_standby += event.launched().from_standby();
    } else if (event.has_restored() && !seen.empty()) {
      recoveries.from_device += event.restored().tier() == pb::DEVICE;
      tiers.push_back(NameOf(event.restored().tier()));
    }
  }
  const std::vector<Record>& planted = trial.records(Record::kFault);
  const std::vector<Record>& started = trial.records(Record::kFirstKernel);
  Require(static_cast<int>(planted.size()) == faults && seen.size() == planted.size() &&
              started.size() == planted.size() + 1,
          absl::StrCat("of ", faults, " faults ", planted.size(), " were planted and ", seen.size(),
                       " recorded, and ", started.size(), " attempts trained"));
  for (int i = 0; i < faults; ++i) {
    // The clock starts with whoever saw it first, the trainer or Relight.
    for (const Record& own : trial.records(Record::kFaultSeen)) {
      if (own.time > planted[i].time) seen[i] = std::min(seen[i], own.time);
    }
    Require(seen[i] > planted[i].time, "the journal does not say when a fault was seen");
    recoveries.seconds.push_back(started[i + 1].time - seen[i]);
    recoveries.redone_steps.push_back(planted[i].step - started[i + 1].step);
  }
  recoveries.account =
      absl::StrCat(faults, " faults; ", recoveries.by_standby,
                   " taken over by a standby; restored from ", absl::StrJoin(tiers, ", "));
  return recoveries;
}

Samples NotedSeconds(const Trial& trial, pb::Tier tier) {
  Samples seconds;
  for (const pb::Event& event : trial.journal()) {
    if (event.has_timing() && event.timing().tier() == tier) {
      seconds.push_back(event.timing().seconds());
    }
  }
  Require(!seconds.empty(), "the journal has no timing of the " + NameOf(tier) + " tier");
  return seconds;
}

std::string TiersUsed(const Trial& trial) {
  std::map<pb::Tier, int64_t> intervals;
  int checkpoints = 0;
  for (const pb::Event& event : trial.journal()) {
    if (event.has_timing()) intervals[event.timing().tier()] = event.timing().every_steps();
    checkpoints += event.has_saved() && event.saved().bytes() > 0;
  }
  std::string text;
  for (const auto& [tier, steps] : intervals) {
    absl::StrAppend(&text, NameOf(tier), " tier ",
                    steps > 0 ? absl::StrCat("every ", steps, " steps") : "in use", "; ");
  }
  return absl::StrCat(text, "checkpoints written: ", checkpoints);
}

}  // namespace relight::bench
