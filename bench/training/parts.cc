#include "bench/training/parts.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/training/analysis.h"
#include "bench/training/rounds.h"

namespace relight::bench {
namespace {

// A process needs this many steps to reach its pace, and Relight these to set up its buffers.
constexpr int kWarmUp = 20;
constexpr int kSetUp = 100;

Quantity Milliseconds(const Samples& seconds) { return {Scaled(seconds, 1e3), "ms"}; }
Quantity Microseconds(const Samples& seconds) { return {Scaled(seconds, 1e6), "us"}; }
Quantity Ratio(const Samples& samples, double base) { return {Scaled(samples, 1 / base), "x"}; }
Target AtMost(double bound) { return {Target::kAtMost, bound}; }
Target AtLeast(double bound) { return {Target::kAtLeast, bound}; }

double PercentLost(double step, double bare_step) { return 100 * (1 - bare_step / step); }

std::string Sized(const std::string& name, const ModelSize& model) {
  return absl::StrFormat("%s, %.1f GB", name, model.state_bytes() * 1e-9);
}

Job Bare(int64_t steps) {
  Job job;
  job.with_relight = false;
  job.steps = steps;
  return job;
}

Job Faulty(int faults, int64_t first_step, double seconds) {
  Job job;
  job.faults = faults;
  job.first_fault_step = first_step;
  job.fault_seconds = seconds;
  return job;
}

Trial WithStandby(const Bench& bench, Job job) {
  job.standby = true;
  return {bench.scratch, job, {{"RELIGHT_STANDBY", "1"}}};
}

double BareStep(const Bench& bench, int64_t steps = 50) {
  return Mean(Trial(bench.scratch, Bare(kWarmUp + steps)).Values(Record::kStep, kWarmUp));
}

void Calls(Bench& bench) {
  Job job;
  job.time_calls = true;
  job.steps = 16;
  const Trial trial(bench.scratch, job);
  const auto add = [&](const char* name, Record::Kind with, Record::Kind without, double most) {
    const Samples measured = trial.Values(with, 1);
    const Samples baseline = trial.Values(without, 1);
    Samples added;
    for (size_t i = 0; i < measured.size(); ++i) added.push_back(measured[i] - baseline.at(i));
    bench.figures.push_back(
        {name, Microseconds(added), AtMost(most), Microseconds(measured), Microseconds(baseline)});
  };
  add("Added by a check to cudaGetDevice", Record::kCheckedCall, Record::kPlainCall, 0.1);
  add("Added by a scope to a short kernel", Record::kScopedLaunch, Record::kPlainLaunch, 3);
}

Trial Snapshots(Bench& bench, const ModelSize& model, int64_t steps) {
  Job job;
  job.model = model;
  job.steps = steps;
  job.time_copies = true;
  Trial trial(bench.scratch, job,
              {{"RELIGHT_SNAPSHOT_EVERY", "1"}, {"RELIGHT_HOST_SECONDS", "0.3"}});
  const Samples copies = trial.Values(Record::kDeviceCopy, kWarmUp);
  const Samples boundaries = trial.Values(Record::kBoundary, kWarmUp);
  // No snapshot is twice as fast as a copy: at such a boundary a busy tier skipped its turn.
  Samples held;
  const double copy = Median(copies);
  std::copy_if(boundaries.begin(), boundaries.end(), std::back_inserter(held),
               [&](double seconds) { return seconds > copy / 2; });
  Require(held.size() * 2 > boundaries.size(), "most step boundaries had no snapshot");
  bench.figures.push_back({Sized("Stream held by a snapshot / one copy", model), Ratio(held, copy),
                           AtMost(1.2), Milliseconds(held), Milliseconds(copies),
                           absl::StrCat(held.size(), " snapshots of ", ModelSize::kTensors,
                                        " tensors, in ", boundaries.size(), " steps")});
  return trial;
}

void Snapshot(Bench& bench) {
  const Trial trial = Snapshots(bench, kSmall, kSetUp + 30);
  const auto rates = [](Samples samples) {
    for (double& sample : samples) sample = kSmall.state_bytes() * 1e-9 / sample;
    return samples;
  };
  const Samples host = rates(NotedSeconds(trial, pb::HOST));
  const Samples pinned = rates(trial.Values(Record::kPinnedCopy));
  bench.figures.push_back({"Host tier's rate / pinned copy's",
                           Ratio(host, Median(pinned)),
                           AtLeast(0.9),
                           {host, "GB/s"},
                           {pinned, "GB/s"},
                           "by the worker's own timing, during training"});
}

void LargeSnapshot(Bench& bench) { Snapshots(bench, kLarge, kWarmUp + 15); }

// Each run with Relight is compared with the bare runs on both sides of it, which cancels a drift.
void Throughput(Bench& bench) {
  Job job;
  job.steps = kSetUp + 130;
  Samples bare = {BareStep(bench)};
  Samples steps, lost, at_boundaries, set_up;
  std::string tiers;
  for (int round = 0; round < (bench.quick ? 1 : 3); ++round) {
    // At the default interval no checkpoint would fall within so short a run.
    const Trial trial(bench.scratch, job, {{"RELIGHT_CHECKPOINT_SECONDS", "3"}});
    bare.push_back(BareStep(bench));
    const double bare_step = (bare[round] + bare[round + 1]) / 2;
    steps.push_back(Mean(trial.Values(Record::kStep, kSetUp)));
    lost.push_back(PercentLost(steps.back(), bare_step));
    at_boundaries.push_back(100 * Mean(trial.Values(Record::kBoundary, kSetUp)) / steps.back());
    const Samples first_steps = trial.Values(Record::kStep, 0, kSetUp);
    set_up.push_back((Mean(first_steps) - bare_step) * first_steps.size());
    tiers = TiersUsed(trial) + ", at an interval of 3 s in place of the default";
  }
  bench.figures.push_back({"Throughput lost at default settings",
                           {lost, "%"},
                           AtMost(1),
                           Milliseconds(steps),
                           Milliseconds(bare),
                           tiers});
  bench.figures.push_back({"  Time between steps in those runs", {at_boundaries, "%"}, {}, {}, {}});
  bench.figures.push_back({absl::StrCat("  Lost before that, in the first ", kSetUp, " steps"),
                           Milliseconds(set_up),
                           {},
                           {},
                           {}});
}

// A GPU's pace drifts by more than the audit costs, so each run is compared with its own steps.
void Audit(Bench& bench) {
  Job job;
  job.steps = 200 * (bench.quick ? 2 : 8);
  const auto steps_of = [&](const char* percent) {
    const Trial trial(bench.scratch, job, {{"RELIGHT_AUDIT", percent}});
    Require(std::none_of(trial.journal().begin(), trial.journal().end(),
                         [](const pb::Event& event) { return event.has_failed(); }),
            "a clean run had a fault");
    const std::vector<Record>& repeats = trial.records(Record::kRepeat);
    return std::pair(trial.Values(Record::kStep, 200),
                     std::count_if(repeats.begin(), repeats.end(),
                                   [](const Record& repeat) { return repeat.step >= 200; }));
  };
  const auto excess = [](const Samples& steps) { return PercentLost(Mean(steps), Median(steps)); };
  const Samples plain = steps_of("0").first;
  const auto [audited, repeats] = steps_of("0.5");
  Require(repeats * 200 == job.steps - 200, "not 0.5% of the steps ran twice");
  bench.figures.push_back(
      {"Throughput lost to --audit 0.5, beyond protection",
       {{excess(audited) - excess(plain)}, "%"},
       AtMost(0.7),
       Milliseconds({Mean(audited)}),
       Milliseconds({Mean(plain)}),
       absl::StrFormat(
           "%d repeats in %d steps; mean against median step: %.2f%% with, %.2f%% without", repeats,
           audited.size(), excess(audited), excess(plain))});
}

Figure Redone(const std::string& name, const Recoveries& recoveries, const Trial& trial,
              const Target& target) {
  const Samples steps = trial.Values(Record::kStep);
  return {name,
          {Scaled(recoveries.redone_steps, Median(steps)), "s"},
          target,
          {recoveries.redone_steps, "steps"},
          Milliseconds(steps),
          recoveries.account};
}

void Restart(Bench& bench) {
  const int faults = bench.quick ? 2 : 5;
  Samples start_ups;
  for (int i = 0; i < faults; ++i) {
    const Trial bare(bench.scratch, Bare(1));
    start_ups.push_back(bare.records(Record::kFirstKernel).at(0).time - bare.launch_time());
  }
  const Trial trial(bench.scratch, Faulty(faults, kSetUp, 2.5));
  const Recoveries recoveries = RecoveriesOf(trial, faults);
  bench.figures.push_back({"Recovery with no standby / bare start-up",
                           Ratio(recoveries.seconds, Median(start_ups)), AtMost(1.4),
                           Milliseconds(recoveries.seconds), Milliseconds(start_ups)});
  bench.figures.push_back(Redone("Work redone after a fault", recoveries, trial, AtMost(0.2)));
}

void AddTakeover(Bench& bench, const Trial& trial, const Job& job, double most) {
  const Recoveries recoveries = RecoveriesOf(trial, job.faults);
  Require(recoveries.by_standby == job.faults, recoveries.account);
  // The same process's start with no standby to spare it that.
  const double start_up = trial.records(Record::kFirstKernel).at(0).time - trial.launch_time();
  bench.figures.push_back({Sized("Recovery with a standby", job.model),
                           Milliseconds(recoveries.seconds), AtMost(most),
                           Milliseconds(recoveries.seconds), Milliseconds({start_up}),
                           recoveries.account + "; the baseline is the run's first start"});
}

void Standby(Bench& bench) {
  const Job job = Faulty(bench.quick ? 3 : 13, kSetUp, 10);
  const Trial trial = WithStandby(bench, job);
  // A GPU slows down as it warms up, so the bare run comes when it is as warm as in the rounds.
  const double bare = BareStep(bench, 150);
  AddTakeover(bench, trial, job, 50);

  const Rounds rounds = RoundsOf(trial, job.faults, bare);
  const double pace = Mean(rounds.seconds) / Mean(rounds.steps);
  bench.figures.push_back(
      {"Useful steps with a fault every 10 s",
       {{100 - PercentLost(pace, bare)}, "%"},
       AtLeast(97),
       Milliseconds({pace}),
       Milliseconds({bare}),
       absl::StrFormat("with a standby, over %d rounds of %.2f s; %s. The mean "
                       "losses of a round follow",
                       rounds.seconds.size(), Mean(rounds.seconds), TiersUsed(trial))});
  for (const auto& [cause, seconds] : rounds.losses) {
    bench.figures.push_back(
        {"  " + cause, Milliseconds({Mean(seconds)}), {}, Milliseconds(seconds), {}});
  }
}

void LargeStandby(Bench& bench) {
  Job job = Faulty(bench.quick ? 1 : 3, 2 * kWarmUp, 3);
  job.model = kLarge;
  AddTakeover(bench, WithStandby(bench, job), job, 100);
}

void FilledGpu(Bench& bench) {
  constexpr int kBlock = 40;
  Job job = Faulty(bench.quick ? 1 : 2, kSetUp + 3 * kBlock + 1, 4);
  job.ballast_at = 0;
  Samples bare = {BareStep(bench)};
  const Trial trial(bench.scratch, job);
  bare.push_back(BareStep(bench));
  const Recoveries recoveries = RecoveriesOf(trial, job.faults);
  Require(recoveries.from_device == 0, "a device slot fitted after all");

  Samples steps, lost;
  const Samples all = trial.Values(Record::kStep, kSetUp);  // Those before the first fault lead.
  for (int block = 0; block < 3; ++block) {
    steps.push_back(Mean({all.begin() + block * kBlock, all.begin() + (block + 1) * kBlock}));
    lost.push_back(PercentLost(steps.back(), Mean(bare)));
  }
  bench.figures.push_back({"GPU filled: throughput lost",
                           {lost, "%"},
                           {},
                           Milliseconds(steps),
                           Milliseconds(bare),
                           TiersUsed(trial)});
  bench.figures.push_back(Redone("GPU filled: work redone after a fault", recoveries, trial, {}));
}

// The peak takes what a bare run has free, so Relight must give back its slots and its standby.
void LatePeak(Bench& bench) {
  Job job = Bare(70);
  job.ballast_at = 60;
  job.to_the_end = true;
  const Trial bare(bench.scratch, job);
  job.with_relight = true;
  job.ballast_bytes = bare.Values(Record::kBallast).at(0);
  const Trial trial = WithStandby(bench, job);
  Require(trial.Values(Record::kDone).back() == bare.Values(Record::kDone).back(),
          "the run ended with other weights than the bare run");

  const auto seconds = [](const Trial& of) {
    return of.records(Record::kDone).back().time - of.launch_time();
  };
  const auto restarts = std::count_if(trial.journal().begin(), trial.journal().end(),
                                      [](const pb::Event& event) { return event.has_failed(); });
  bench.figures.push_back(
      {"Late peak: time lost",
       {{seconds(trial) - seconds(bare)}, "s"},
       {},
       {{seconds(trial)}, "s"},
       {{seconds(bare)}, "s"},
       absl::StrFormat("took %.1f GB more at step %d and finished with equal weights; restarts: %d",
                       job.ballast_bytes * 1e-9, job.ballast_at, restarts)});
}

}  // namespace

const std::vector<Part>& Parts() {
  static const std::vector<Part> parts = {
      {"calls", Calls},
      {"snapshot", Snapshot},
      {"throughput", Throughput},
      {"audit", Audit},
      {"restart", Restart},
      {"standby", Standby},
      {"filled", FilledGpu},
      {"peak", LatePeak},
      {"large-snapshot", LargeSnapshot},
      {"large-standby", LargeStandby},
  };
  return parts;
}

}  // namespace relight::bench
