// relight status
#include <iostream>
#include <memory>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/time/clock.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/command.h"
#include "recovery/status/render.h"

namespace relight {
namespace {

struct Arguments {
  std::string dir;
  bool json = false;
};

int Show(const Arguments& arguments) {
  const absl::StatusOr<RunStatus> status = ReadRunStatus(RealFileSystem(), arguments.dir);
  if (!status.ok()) {
    Say(status.status().message());
    return kExitUsage;
  }
  for (const std::string& warning : status->warnings) Say(warning);
  std::cout << (arguments.json ? StatusJson(*status) : StatusText(*status, absl::Now()));
  return 0;
}

const Command kStatus(20, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("status", "Show where a run stands, and its faults");
  command.add_option("RUN_DIR", arguments->dir, "The run directory")->required();
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.callback([arguments, &exit_code] { exit_code = Show(*arguments); });
});

}  // namespace
}  // namespace relight
