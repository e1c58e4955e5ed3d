#include "cli/command.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iostream>
#include <memory>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "cli/explain/saved_log.h"
#include "cli/explain/text_check.h"
#include "nlohmann/json.hpp"
#include "recovery/classify/classifier.h"
#include "zlib.h"

namespace relight {
namespace {

struct Arguments {
  std::string file;
  bool json = false;
};

absl::StatusOr<Verdict> ExplainFile(const std::string& path) {
  const int fd = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // zlib passes on what is not gzip as it is.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzdopen(fd, "rb"), gzclose);
  if (file == nullptr) return absl::UnknownError(std::strerror(errno));
  std::string buffer(size_t{1} << 16, '\0');
  TextCheck check;
  const auto read = [&] {
    const std::string_view piece(buffer.data(),
                                 std::max(gzread(file.get(), buffer.data(), buffer.size()), 0));
    return check.Take(piece) ? piece : std::string_view();
  };
  LogClassifier classifier;
  absl::Status fed = FeedSavedLog(read, classifier);
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error == Z_ERRNO && errno == EISDIR) {
    return absl::UnknownError("it is a folder. Name a log, or use `relight status` on a run");
  }
  if (error == Z_ERRNO) return absl::UnknownError(std::strerror(errno));
  Verdict verdict = classifier.Explain();
  RETURN_IF_ERROR(check.Result(/*shows_failure=*/verdict.kind != pb::NO_FAILURE));
  if (!fed.ok() && !absl::IsDataLoss(fed)) return fed;
  if (error != Z_OK) {
    Say(path, " is damaged or cut short; only its beginning was read");
  } else if (!fed.ok()) {
    Say(path, " is damaged or cut short; some outputs may be missing");
  }
  return verdict;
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
