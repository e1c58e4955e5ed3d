#include "bench/training/rounds.h"

#include <array>
#include <numeric>

#include "bench/training/analysis.h"

namespace relight::bench {
namespace {

enum Cause { kDelay, kTakeover, kRedone, kCutShort, kFirstStep, kEarly, kLate, kBoundaries, kRest };
constexpr std::array kCauses = {"CUDA's delay in reporting the fault",
                                "The takeover",
                                "Finished steps redone",
                                "The part of the step that faulted",
                                "A slower first step",
                                "Slower steps until a standby is ready",
                                "Slower steps after that",
                                "Between steps: snapshots",
                                "The rest"};
using Losses = std::array<double, kCauses.size()>;

// Of the steps that were finished between two times.
void AddSteps(const Trial& trial, double begin, double end, double bare_step, Losses& losses) {
  const auto is_within = [&](const Record& one) { return one.time > begin && one.time < end; };
  double standby_ready = end;
  for (const Record& ready : trial.records(Record::kStandbyReady)) {
    if (is_within(ready)) standby_ready = ready.time;
  }
  for (const Record& first : trial.records(Record::kFirstStep)) {
    if (is_within(first)) losses[kFirstStep] += first.value - bare_step;
  }
  const std::vector<Record>& boundaries = trial.records(Record::kBoundary);
  for (size_t i = 0; i < boundaries.size(); ++i) {
    const Record& step = trial.records(Record::kStep).at(i);
    if (!is_within(step)) continue;
    losses[kBoundaries] += boundaries[i].value;
    const bool early = step.time - step.value < standby_ready;
    losses[early ? kEarly : kLate] += step.value - boundaries[i].value - bare_step;
  }
}

}  // namespace

Rounds RoundsOf(const Trial& trial, int faults, double bare_step) {
  const Recoveries recoveries = RecoveriesOf(trial, faults);
  Rounds rounds;
  for (const char* cause : kCauses) rounds.losses.emplace_back(cause, Samples());
  for (int i = 0; i + 1 < faults; ++i) {
    const Record& fault = trial.records(Record::kFault)[i];
    const Record& next = trial.records(Record::kFault)[i + 1];
    const Record& resumed = trial.records(Record::kFirstKernel)[i + 1];
    rounds.seconds.push_back(next.time - fault.time);
    rounds.steps.push_back(static_cast<double>(next.step - fault.step) + next.value - fault.value);

    Losses losses = {};
    losses[kTakeover] = recoveries.seconds[i];
    losses[kDelay] = resumed.time - fault.time - losses[kTakeover];
    losses[kRedone] = recoveries.redone_steps[i] * bare_step;
    losses[kCutShort] = fault.value * bare_step;
    AddSteps(trial, resumed.time, next.time, bare_step, losses);
    const double lost = rounds.seconds.back() - rounds.steps.back() * bare_step;
    losses[kRest] = lost - std::accumulate(losses.begin(), losses.end(), 0.0);
    for (size_t cause = 0; cause < losses.size(); ++cause) {
      rounds.losses[cause].second.push_back(losses[cause]);
    }
  }
  return rounds;
}

}  // namespace relight::bench
