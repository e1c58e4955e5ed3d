// relight report
#include "cli/command.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "CLI/CLI.hpp"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/report/page.h"
#include "recovery/journal/journal.h"

namespace relight {
namespace {

struct Arguments {
  std::string dir;
  std::string output;
};

int Write(const Arguments& arguments) {
  const absl::StatusOr<std::string> page = ReportPage(RealFileSystem(), arguments.dir);
  if (!page.ok()) {
    Say(page.status().message());
    return kExitUsage;
  }
  if (arguments.output == "-") return std::cout << *page << std::flush ? 0 : kExitCouldNotSave;
  const std::string path =
      arguments.output.empty() ? arguments.dir + "/report.html" : arguments.output;
  std::error_code ignored;
  if (std::filesystem::equivalent(path, arguments.dir + "/" + kJournalName, ignored)) {
    Say(path, " is the run's journal. Name another file with -o.");
    return kExitUsage;
  }
  if (!(std::ofstream(path) << *page << std::flush)) {
    Say("cannot write ", path, ": ", std::strerror(errno), ". Name another file with -o.");
    return kExitCouldNotSave;
  }
  std::cout << Printable(path) << "\n";
  return 0;
}

const Command kReport(25, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("report", "Write a run's history as one HTML page");
  command.add_option("RUN_DIR", arguments->dir, "The run directory")->required();
  command
      .add_option("-o,--output", arguments->output, "Instead of RUN_DIR/report.html; - is stdout")
      ->type_name("FILE");
  command.footer("Example: relight report runs/gpt -o gpt.html");
  command.callback([arguments, &exit_code] { exit_code = Write(*arguments); });
});

}  // namespace
}  // namespace relight
