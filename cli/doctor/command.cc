#include "cli/command.h"

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "CLI/CLI.hpp"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/doctor/findings/report.h"
#include "cli/doctor/gather.h"
#include "cli/doctor/probes/probes.h"
#include "cli/typed_values.h"
#include "proto/json.h"
#include "recovery/loop/signals.h"

namespace relight {
namespace {

struct Flags {
  bool json = false;
  bool brief = false;
  bool gpu_only = false;
  int time_limit = 60;
  std::string python;
  std::string dir;
  std::vector<std::string> command;
};

doctor::Report Diagnose(EventLoop& loop, const Flags& flags) {
  const absl::Duration limit = absl::Seconds(flags.time_limit);
  if (flags.gpu_only) return doctor::EvaluateGpusOnly(doctor::GatherGpuFacts(loop, limit));
  doctor::Request request;
  request.mutable_command()->Assign(flags.command.begin(), flags.command.end());
  request.set_python(flags.python);
  request.set_dir(flags.dir);
  return doctor::Evaluate(doctor::GatherFacts(loop, limit, request));
}

int RunDoctor(const Flags& flags) {
  EventLoop loop;
  const auto signals = Signals::Create(loop, [](Signal signal) {
    // A probe dies with us.
    if (signal.number != SIGWINCH && signal.number != SIGCONT) std::_Exit(128 + signal.number);
  });
  if (!signals.ok()) {
    Say(signals.status().message());
    return kExitGaveUp;
  }
  doctor::Report report = Diagnose(loop, flags);
  if (flags.brief) doctor::Abridge(report);
  std::cout << (flags.json ? ToJson(report, /*pretty=*/true) + "\n" : doctor::Format(report))
            << std::flush;
  if (report.ok()) return 0;
  return flags.gpu_only ? kExitGpuUnhealthy : doctor::ExitCodeFor(report);
}

void AddDoctor(CLI::App& app, int& exit_code) {
  auto flags = std::make_shared<Flags>();
  CLI::App& command =
      *app.add_subcommand("doctor", "Check the GPU, the driver and a program's CUDA libraries");
  command.footer("Example: relight doctor --python python3");
  command.add_flag("--json", flags->json, "Print the findings as JSON");
  command.add_flag("--brief", flags->brief, "Print only warnings and problems");
  auto* python =
      command.add_option("--python", flags->python, "Check this interpreter's frameworks")
          ->type_name("EXE");
  auto* dir = command.add_option("--dir", flags->dir, "Check the room here (default: this folder)")
                  ->type_name("DIR");
  auto* words = command.add_option("command", flags->command,
                                   "After --: check what this command would load. It is not run");
  command.add_flag("--gpu-only", flags->gpu_only, "Check only the GPU; exit 69 unless it works")
      ->excludes(python, dir, words);
  command.add_option("--time-limit", flags->time_limit, "For each check (default: 60)")
      ->type_name("SECONDS")
      ->transform(ReadWith(ParseSeconds))
      ->check(CLI::Range(1, 86400).description(""));
  command.callback([flags, &exit_code] { exit_code = RunDoctor(*flags); });
}

void AddProbe(CLI::App& app, int& exit_code) {
  auto name = std::make_shared<std::string>();
  CLI::App& command = *app.add_subcommand("doctor-probe")->group("");
  command.add_option("name", *name)->required();
  command.callback([name, &exit_code] { exit_code = doctor::RunProbe(*name); });
}

const Command kDoctor(50, AddDoctor);
const Command kProbe(51, AddProbe);

}  // namespace
}  // namespace relight
