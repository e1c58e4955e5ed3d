#include "examples/fashion_mnist/flags.h"

#include <sysexits.h>

#include <cstdlib>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace fashion_mnist {
namespace {

// These give their complaint, or nothing.

std::string NotEmpty(const std::string& path) { return path.empty() ? "the path is empty" : ""; }

std::string ToCount(std::string& text) {
  constexpr int64_t kMost = 1'000'000'000;
  int64_t count = 0;
  if (!absl::SimpleAtoi(text, &count) || count < 1 || count > kMost) {
    return absl::StrCat("'", text, "' is not a whole number from 1 to ", kMost);
  }
  text = absl::StrCat(count);  // CLI11 would take a leading zero for octal.
  return "";
}

}  // namespace

Flags ParseFlags(int argc, char** argv) {
  Flags flags;
  const CLI::Validator count(ToCount, "");
  CLI::App app("Trains a small convolutional net on Fashion-MNIST, and survives faults.",
               "fashion_mnist");
  app.add_option("--dir", flags.dir, "The run's directory. A run that is there resumes")
      ->type_name("DIR")
      ->check(NotEmpty)
      ->capture_default_str();
  app.add_option("--steps", flags.steps, "How many batches to train on, in all")
      ->transform(count)
      ->capture_default_str();
  app.add_option("--device", flags.device, "auto takes a GPU if there is one")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
  app.add_option("--data", flags.data,
                 "The idx files. Default: $FASHION_MNIST_DIR, set-up's copy or Debian's")
      ->type_name("DIR")
      ->check(NotEmpty);
  app.add_option("--checkpoint-every", flags.checkpoint_every, "Steps between checkpoints on disk")
      ->transform(count);
  app.footer(
      "Example:\n  RELIGHT_INJECT=illegal_address@120 fashion_mnist --dir runs/a --steps 500");
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return std::string("fashion_mnist: ") + error.what() + ". See --help.\n";
  });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? EX_OK : EX_USAGE);
  }
  return flags;
}

}  // namespace fashion_mnist
