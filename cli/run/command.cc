#include "cli/command.h"

#include <unistd.h>

#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "CLI/CLI.hpp"
#include "base/advice.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "checkpoint/directory/lock_holder.h"
#include "cli/status/summary.h"
#include "recovery/process/helper.h"
#include "recovery/storage/helper_main.h"
#include "recovery/supervisor/supervisor.h"
#include "runtime/save/rescue_job.h"
#include "runtime/save/save_job.h"

namespace relight {
namespace {

constexpr int kMostWords = 1 << 24;

int Run(Invocation& invocation) {
  if (invocation.command.empty()) {
    Say("name the command to run, as in `relight run -- python train.py`");
    return kExitUsage;
  }
  std::error_code error;
  invocation.working_dir = std::filesystem::current_path(error);
  if (error) {
    Say("cannot find the working directory: ", error.message());
    return kExitEnvironment;
  }
  if (invocation.uses_library) {
    unsetenv(kTakesFlagsVariable);
  } else {
    setenv(kTakesFlagsVariable, "1", 1);
  }
  NameSupervisorToChildren();
  std::vector<std::string> warnings;
  invocation.settings.environment = SettingsFromEnvironment(environ, warnings);
  for (const std::string& warning : warnings) Say(warning);
  const auto asked = ResolveOptions(invocation.settings, invocation.working_dir);
  invocation.uses_library |= asked.ok() && asked->lightning();
  return RunSupervisor(invocation, ClosingSummary);
}

void AddRun(CLI::App& app, int& exit_code) {
  CLI::App* run = app.add_subcommand(
      "run", "Supervise a command: restart what a restart can fix, and explain the rest");
  run->usage("Usage: relight run [OPTIONS] -- COMMAND...");
  run->footer(
      "Each option can also be set as RELIGHT_<OPTION>, such as "
      "RELIGHT_MAX_RESTARTS=5.\n\nExample: relight run --checkpoints 'out/*.pt' --resume-args "
      "'--resume {latest}' -- python train.py");
  const auto invocation = std::make_shared<Invocation>();

  std::vector<std::pair<std::string, const CLI::Option*>> flags;
  for (const OptionSpec& spec : OptionTable()) {
    const std::string name(spec.name);
    const std::string help(spec.help);
    CLI::Option* option =
        spec.value.empty() ? run->add_flag("--" + name, help) : run->add_option("--" + name, help);
    option->group(std::string(spec.group))->type_name(std::string(spec.value))->take_last();
    flags.emplace_back(name, option);
  }
  // For relight::Supervise.
  run->add_flag("--uses-library", invocation->uses_library)->group("");
  run->add_option("--exe", invocation->program)->group("");

  // Declared with a fixed length, since CLI11 would split a word such as [a,b] in an open list.
  const CLI::Option* command = run->add_option("COMMAND", "The command and its arguments, after --")
                                   ->expected(kMostWords)
                                   ->allow_extra_args(false)
                                   ->take_all()
                                   ->option_text("...");
  run->positionals_at_end();
  run->callback([invocation, flags, command, &exit_code] {
    for (const auto& [name, option] : flags) {
      if (option->count() > 0) invocation->settings.flags[name] = option->results().back();
    }
    invocation->command = command->results();
    exit_code = Run(*invocation);
  });
}

void AddHelper(CLI::App& app, int& exit_code) {
  app.add_subcommand(kHelperCommand)->group("")->callback([&exit_code] {
    exit_code = ServeHelperRequest({RunSaveJob, RunRescueJob});
  });
}

const Command kRun(10, AddRun);
const Command kHelper(1000, AddHelper);

}  // namespace
}  // namespace relight
