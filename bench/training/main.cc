// What Relight costs a GPU trainer, and what a fault costs it.
#include <fstream>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/algorithm/container.h"
#include "base/exit_code.h"
#include "bench/training/parts.h"
#include "bench/training/worker/worker.h"
#include "relight/relight.hpp"

namespace relight::bench {
namespace {

void Work(int argc, char** argv, const std::string& folder) {
  const Job job = ReadJob(folder);
  if (job.with_relight) Supervise(argc, argv);
  (job.time_calls ? TimeCalls : Train)(job, folder);
}

int Measure(Bench& bench, const std::vector<std::string>& chosen, const std::string& json) {
  Report report{DescribeGpu(), {}, {}};
  for (const Part& part : Parts()) {
    if (!chosen.empty() && !absl::c_linear_search(chosen, part.name)) continue;
    std::cerr << "==== " << part.name << "\n";
    const double began = Now();
    try {
      part.measure(bench);
    } catch (const std::exception& error) {
      report.errors.push_back(part.name + ": " + error.what());
    }
    // After each part, in case the benchmark is cut short.
    report.figures = bench.figures;
    std::cerr << AsTable(report) << "==== " << part.name << " took " << Now() - began << " s\n";
    if (!json.empty() && !(std::ofstream(json) << AsJson(report)).flush()) {
      report.errors.push_back("cannot write " + json);
    }
  }
  std::cout << AsTable(report);
  return report.errors.empty() ? 0 : 1;
}

int Main(int argc, char** argv) {
  Bench bench{".", false, {}};
  std::vector<std::string> names;
  for (const Part& part : Parts()) names.push_back(part.name);
  std::vector<std::string> chosen;
  std::string json;
  CLI::App app(
      "Measures what Relight and faults cost a GPU trainer. The table goes to stdout, and the "
      "journals and step times to stderr. The large parts need a GPU with 80 GB.");
  app.add_option("parts", chosen, "Default: all")->check(CLI::IsMember(names));
  app.add_option("--scratch", bench.scratch, "Where runs are kept")->check(CLI::ExistingDirectory);
  app.add_option("--json", json, "Write the figures here too");
  app.add_flag("--quick", bench.quick, "Repeat less");
  try {
    app.parse(argc, argv);
    return Measure(bench, chosen, json);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  } catch (const Error& error) {
    std::cerr << "This benchmark needs a GPU: " << error.what() << "\n";
    return kExitEnvironment;
  }
}

}  // namespace
}  // namespace relight::bench

int main(int argc, char** argv) {
  if (argc != 3 || std::string_view(argv[1]) != "--worker") return relight::bench::Main(argc, argv);
  relight::bench::Work(argc, argv, argv[2]);
}
