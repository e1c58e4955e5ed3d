// relight status
#include "cli/command.h"

#include <unistd.h>

#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/time/clock.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/status/render.h"

namespace relight {
namespace {

constexpr char kClearScreen[] = "\x1b[H\x1b[J";
constexpr absl::Duration kTimeToBegin = absl::Minutes(1);

struct Arguments {
  std::string dir;
  bool json = false;
  bool watch = false;
};

int Show(const Arguments& arguments) {
  StatusReader reader(arguments.dir);
  const bool redraws = arguments.watch && !arguments.json && isatty(STDOUT_FILENO) != 0;
  std::vector<std::string> warned;
  const absl::Time wait_until = absl::Now() + kTimeToBegin;
  bool waiting = false;
  while (true) {
    const absl::StatusOr<RunStatus> status = reader.Read();
    if (arguments.watch && absl::IsNotFound(status.status()) && absl::Now() < wait_until) {
      if (!std::exchange(waiting, true)) Say("waiting for a run to begin in ", arguments.dir);
      absl::SleepFor(absl::Milliseconds(200));
      continue;
    }
    if (!status.ok()) {
      Say(status.status().message());
      return kExitUsage;
    }
    if (redraws) std::cout << kClearScreen << std::flush;
    if (std::exchange(warned, status->warnings) != status->warnings || redraws) {
      for (const std::string& warning : status->warnings) Say(warning);
    }
    std::cout << (arguments.json ? StatusJson(*status, /*one_line=*/arguments.watch)
                                 : StatusText(*status, absl::Now()))
              << std::flush;
    if (!arguments.watch || status->state != RunState::kRunning || !std::cout) return 0;
    if (!arguments.json) std::cout << "\n";
    absl::SleepFor(absl::Seconds(1));
  }
}

const Command kStatus(20, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("status", "Show where a run stands, and its faults");
  command.add_option("RUN_DIR", arguments->dir, "The run directory")->required();
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.add_flag("--watch", arguments->watch, "Show it again each second, until the run ends");
  command.footer("Example: relight status --watch runs/gpt");
  command.callback([arguments, &exit_code] { exit_code = Show(*arguments); });
});

}  // namespace
}  // namespace relight
