#include <algorithm>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/version.h"
#include "cli/command.h"

namespace {

// In the reverse order, as CLI11 takes them. It would give `--mirror=` the next word for its value.
std::vector<std::string> WordsToParse(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  const auto named = app.get_subcommands(
      [&](const CLI::App* command) { return !words.empty() && command->check_name(words[0]); });
  for (size_t i = 1; !named.empty() && i < words.size() && words[i].rfind("--", 0) == 0; ++i) {
    const size_t equals = words[i].find('=');
    const CLI::Option* option = named[0]->get_option_no_throw(words[i].substr(0, equals));
    if (option == nullptr) break;
    if (option->get_items_expected_max() == 0) continue;
    if (equals == words[i].size() - 1) {
      words[i].pop_back();
      words.insert(words.begin() + ++i, "");
    } else if (equals == std::string::npos) {
      ++i;
    }
  }
  std::reverse(words.begin(), words.end());
  return words;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Keeps a training run alive, and explains what a restart cannot fix.", "relight");
  app.set_version_flag("--version", std::string("relight ") + relight::kVersion);
  app.require_subcommand(0, 1);
  int exit_code = 0;
  for (const auto& [place, add] : relight::Command::All()) add(app, exit_code);
  app.footer("Example: relight run --dir runs/gpt -- python train.py");

  try {
    app.parse(WordsToParse(app, argc, argv));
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
