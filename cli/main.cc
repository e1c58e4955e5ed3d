#include <string>

#include "CLI/CLI.hpp"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/version.h"
#include "cli/command.h"

int main(int argc, char** argv) {
  CLI::App app("Keeps a training run alive, and explains what a restart cannot fix.", "relight");
  app.set_version_flag("--version", std::string("relight ") + relight::kVersion);
  app.require_subcommand(0, 1);
  int exit_code = 0;
  for (const auto& [place, add] : relight::Command::All()) add(app, exit_code);
  app.footer("Example: relight run --dir runs/gpt -- python train.py");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    const bool unknown = chosen.empty() && argc > 1 && argv[1][0] != '-';
    relight::Say(unknown ? absl::StrCat("there is no command '", argv[1], "'") : error.what(),
                 "\nSee `relight ", chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help`.");
    return relight::kExitUsage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return relight::kExitUsage;
  }
  return exit_code;
}
