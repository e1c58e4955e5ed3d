#include "cli/checkpoints/commands.h"

#include <iostream>
#include <memory>

#include "CLI/CLI.hpp"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/command.h"

namespace relight {
namespace {

constexpr char kPathHelp[] = "A run directory, a mirror, a checkpoint or one of its files";

struct Arguments {
  std::string path;
  bool json = false;
  std::string out;
  std::string select;
};

int Flushed(int exit_code) {
  if (std::cout.flush() || exit_code != 0) return exit_code;
  Say("cannot write to standard output.");
  return kExitCouldNotSave;
}

const Command kVerify(60, [](CLI::App& app, int& exit_code) {
  auto path = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("verify", "Check every byte of checkpoints");
  command->footer("Example: relight verify runs/gpt");
  command->add_option("PATH", *path, kPathHelp)->required();
  command->callback([path, &exit_code] { exit_code = Flushed(Verify(*path)); });
});

const Command kInspect(70, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("inspect", "List what a checkpoint holds");
  command->footer("Example: relight inspect runs/gpt/checkpoints/step-000001200");
  command->add_option("PATH", arguments->path, kPathHelp)->required();
  command->add_flag("--json", arguments->json, "Print JSON");
  command->callback(
      [arguments, &exit_code] { exit_code = Flushed(Inspect(arguments->path, arguments->json)); });
});

const Command kExport(75, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("export", "Write the model as a plain safetensors file");
  command->footer("Example: relight export runs/gpt model.safetensors");
  command->add_option("PATH", arguments->path, kPathHelp)->required();
  command->add_option("OUT", arguments->out, "The file to write, which must not exist")->required();
  command->add_option("--select", arguments->select, "What to write instead of the model, as 'ema'")
      ->type_name("NAME");
  command->callback([arguments, &exit_code] {
    exit_code = Export(arguments->path, arguments->out, arguments->select);
  });
});

const Command kDump(1010, [](CLI::App& app, int& exit_code) {
  auto path = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("dump")->group("");
  command->add_option("PATH", *path, kPathHelp)->required();
  command->callback([path, &exit_code] { exit_code = Flushed(Dump(*path)); });
});

}  // namespace
}  // namespace relight
