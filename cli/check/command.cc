// relight check
#include "cli/command.h"

#include <iostream>
#include <memory>

#include "CLI/CLI.hpp"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/check/check.h"
#include "cli/check/interruptions.h"

namespace relight {
namespace {

int Check(const CheckOptions& options) {
  int passed_on = 0;
  const absl::StatusOr<CheckResult> verdict = CheckTrainer(options, passed_on);
  if (!verdict.ok()) {
    Say(verdict.status().message());
    return passed_on != 0 ? passed_on : ExitCodeFor(verdict.status(), kExitGaveUp);
  }
  std::cout << verdict->text << '\n';
  return verdict->result;
}

const Command kCheck(30, [](CLI::App& app, int& exit_code) {
  auto options = std::make_shared<CheckOptions>();
  CLI::App& command = *app.add_subcommand("check", "Prove that a trainer tracks all of its state");
  command.footer(
      "Exit codes: 0 passed, 1 state is lost in a resume, 2 not deterministic.\n\nExample: relight "
      "check --steps 100 -- python train.py");
  command.add_option("--steps", options->steps, "How many steps each run does. Default: 30")
      ->type_name("N")
      ->check(CLI::Range(Interruptions::kFewestSteps, int64_t{1'000'000'000}).description(""));
  command.add_option("--ignore", options->ignore, "Let this entry differ; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command
      .add_option_function<int>(
          "--start-timeout",
          [options](int seconds) { options->start_timeout = absl::Seconds(seconds); },
          "How long the trainer may take to reach its loop. Default: 120")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  command.add_flag("--keep", options->keep, "Keep the scratch run directories, with their logs");
  // As an ordinary list of CLI11's, a word such as [1,2] would be split up.
  const CLI::Option* words =
      command.add_option("CMD")->expected(1 << 20)->allow_extra_args(false)->take_all()->group("");
  command.positionals_at_end();
  command.usage("Usage: relight check [OPTIONS] -- CMD...");
  command.callback([options, words, &exit_code] {
    options->command = words->results();
    if (options->command.empty()) throw CLI::RequiredError("CMD");
    exit_code = Check(*options);
  });
});

}  // namespace
}  // namespace relight
