// How fast checkpoints are written and read, beside plain I/O, and how much memory that takes.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "bench/checkpoint/trial.h"
#include "checkpoint/format/entries.h"

namespace relight {
namespace {

struct Settings {
  std::string dir = ".";
  std::vector<double> gigabytes = {1, 2, 5, 10};
  int tensors = 450;
  double large_gigabytes = 5;
  int small_tensors = 100'000;
  int rounds = 5;
  bool json = false;
};

struct Figure {
  const char* key;
  const char* label;
  double (*of)(const Trial&, double gigabytes);
};

constexpr Figure kFigures[] = {
    {"plain_write_gbps", "plain direct write, GB/s",
     [](const Trial& t, double gb) { return gb / t.plain_write; }},
    {"save_gbps", "save, GB/s", [](const Trial& t, double gb) { return gb / t.save; }},
    {"save_ratio", "  / plain direct write",
     [](const Trial& t, double) { return t.plain_write / t.save; }},
    {"plain_read_gbps", "plain read, GB/s",
     [](const Trial& t, double gb) { return gb / t.plain_read; }},
    {"direct_read_gbps", "plain direct read, GB/s",
     [](const Trial& t, double gb) { return gb / t.direct_read; }},
    {"restore_gbps", "verified restore, GB/s",
     [](const Trial& t, double gb) { return gb / t.restore; }},
    {"restore_ratio", "  / plain read",
     [](const Trial& t, double) { return t.plain_read / t.restore; }},
    {"restore_direct_ratio", "  / plain direct read",
     [](const Trial& t, double) { return t.direct_read / t.restore; }},
    {"verify_gbps", "verify, GB/s", [](const Trial& t, double gb) { return gb / t.verify; }},
    {"round_trip_s_per_gb", "save and restore, s/GB",
     [](const Trial& t, double gb) { return (t.save + t.restore) / gb; }},
    {"extra_mb", "memory beyond the state, MB",
     [](const Trial& t, double) { return static_cast<double>(t.extra_bytes) / 1e6; }},
};

void Report(Shape shape, const std::vector<Trial>& trials, bool json) {
  if (json) {
    absl::PrintF(R"({"tensors":%d,"bytes":%d,"rounds":%d)", shape.tensors, shape.bytes(),
                 trials.size());
  } else {
    absl::PrintF("%s in %d tensor(s): median (least to most) of %d\n", FormatBytes(shape.bytes()),
                 shape.tensors, trials.size());
  }
  for (const Figure& figure : kFigures) {
    std::vector<double> values;
    values.reserve(trials.size());
    for (const Trial& trial : trials)
      values.push_back(figure.of(trial, static_cast<double>(shape.bytes()) / 1e9));
    std::sort(values.begin(), values.end());
    const double median = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
    if (json) {
      absl::PrintF(R"(,"%s":{"median":%.3f,"min":%.3f,"max":%.3f})", figure.key, median,
                   values.front(), values.back());
    } else {
      absl::PrintF("  %-28s %7.2f  (%.2f to %.2f)\n", figure.label, median, values.front(),
                   values.back());
    }
  }
  absl::PrintF("%s\n", json ? "}" : "");
  std::fflush(stdout);
}

absl::Status Run(const Settings& settings) {
  std::vector<Shape> shapes;
  const auto add = [&](int tensors, double bytes) {
    const Shape shape{tensors, tensors == 0 ? 0 : static_cast<uint64_t>(bytes / tensors / 8) * 8};
    if (shape.bytes() > 0) shapes.push_back(shape);
  };
  for (const double gigabytes : settings.gigabytes) add(settings.tensors, gigabytes * 1e9);
  add(1, settings.large_gigabytes * 1e9);
  add(settings.small_tensors, settings.small_tensors * 4000.0);

  const std::string dir = absl::StrFormat("%s/checkpoint-bench-%d", settings.dir, getpid());
  for (const Shape shape : shapes) {
    ASSIGN_OR_RETURN(const StateMemory memory, StateMemory::Create(shape.bytes()));
    std::vector<Trial> trials;
    for (int round = 0; round < settings.rounds; ++round) {
      ASSIGN_OR_RETURN(const Trial trial, RunTrial(memory, shape, dir, round));
      trials.push_back(trial);
    }
    Report(shape, trials, settings.json);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace relight

int main(int argc, char** argv) {
  relight::Settings settings;
  CLI::App app(
      "Times checkpoints beside plain I/O. Needs the largest size in memory, and twice that on "
      "disk.");
  app.option_defaults()->always_capture_default();
  const CLI::Range gigabytes(0.0, 1e4);
  app.add_option("--dir", settings.dir, "A folder on the disk to measure")
      ->check(CLI::ExistingDirectory);
  auto* sizes = app.add_option("--gb", settings.gigabytes, "Sizes of state")
                    ->delimiter(',')
                    ->check(gigabytes);
  app.add_option("--tensors", settings.tensors, "Tensors in each of those")
      ->check(CLI::Range(1, relight::kMaxEntries));
  auto* large =
      app.add_option("--large-gb", settings.large_gigabytes, "One large tensor; 0 for none")
          ->check(gigabytes);
  app.add_option("--small-tensors", settings.small_tensors, "Tensors of 4 kB; 0 for none")
      ->check(CLI::Range(0, relight::kMaxEntries));
  auto* rounds = app.add_option("--rounds", settings.rounds, "Rounds for each size")
                     ->check(CLI::Range(1, 1000));
  app.add_flag("--json", settings.json, "Print a line of JSON for each size");
  const auto* quick = app.add_flag("--quick", "The same as --gb 1.5 --large-gb 0 --rounds 3");
  CLI11_PARSE(app, argc, argv);
  if (*quick && !*sizes) settings.gigabytes = {1.5};
  if (*quick && !*large) settings.large_gigabytes = 0;
  if (*quick && !*rounds) settings.rounds = 3;

  const absl::Status status = relight::Run(settings);
  if (!status.ok()) relight::Say(status.message());
  return status.ok() ? 0 : 1;
}
