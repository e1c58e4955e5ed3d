#include "cli/command.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/explain/saved_log.h"
#include "nlohmann/json.hpp"
#include "recovery/classify/classifier.h"
#include "zlib.h"

namespace relight {
namespace {

struct Arguments {
  std::string file;
  bool json = false;
};

// Read as text, these would pass for logs with no failure.
bool IsArchive(std::string_view head) {
  for (const char* magic :
       {"PK\x03\x04", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd", "BZh91AY", "7z\xbc\xaf"}) {
    if (absl::StartsWith(head, magic)) return true;
  }
  return false;
}

absl::StatusOr<Verdict> ExplainFile(const std::string& path) {
  const int fd = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // zlib passes on what is not gzip as it is.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzdopen(fd, "rb"), gzclose);
  if (file == nullptr) return absl::UnknownError(std::strerror(errno));
  std::string buffer(size_t{1} << 16, '\0');
  const auto read = [&] {
    return std::string_view(buffer.data(),
                            std::max(gzread(file.get(), buffer.data(), buffer.size()), 0));
  };
  std::string_view first = read();
  if (IsArchive(first)) return absl::UnknownError("it is an archive, not a log. Unpack it first");
  LogClassifier classifier;
  absl::Status fed =
      FeedSavedLog([&] { return first.empty() ? read() : std::exchange(first, {}); }, classifier);
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error == Z_ERRNO && errno == EISDIR) {
    return absl::UnknownError("it is a folder. Name a log, or use `relight status` on a run");
  }
  if (error == Z_ERRNO) return absl::UnknownError(std::strerror(errno));
  if (!fed.ok() && !absl::IsDataLoss(fed)) return fed;
  if (error != Z_OK) {
    Say(path, " is damaged or cut short; only its beginning was read");
  } else if (!fed.ok()) {
    Say(path, " is damaged or cut short; some outputs may be missing");
  }
  return classifier.Explain();
}

int Explain(const Arguments& arguments) {
  const absl::StatusOr<Verdict> verdict = ExplainFile(arguments.file);
  if (!verdict.ok()) {
    Say("cannot read ", arguments.file, ": ", verdict.status().message(), ".");
    return kExitUsage;
  }
  if (arguments.json) {
    const nlohmann::ordered_json json = {{"kind", KindName(verdict->kind)},
                                         {"evidence", verdict->evidence},
                                         {"advice", verdict->advice}};
    std::cout << json << '\n';
  } else {
    std::cout << "kind:     " << KindName(verdict->kind) << '\n';
    if (!verdict->evidence.empty()) std::cout << "evidence: " << verdict->evidence << '\n';
    std::cout << "advice:   " << verdict->advice << '\n';
  }
  if (std::cout.flush()) return 0;
  Say("cannot write the answer: ", std::strerror(errno), ".");
  return kExitCouldNotSave;
}

const Command kExplain(40, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("explain", "Find the root cause of a failure in a log");
  command->footer("Example: relight explain slurm-1234.out");
  command->add_option("FILE", arguments->file, "A log or a notebook; - for standard input")
      ->required();
  command->add_flag("--json", arguments->json, "Print JSON: kind, evidence and advice");
  command->callback([arguments, &exit_code] { exit_code = Explain(*arguments); });
});

}  // namespace
}  // namespace relight
