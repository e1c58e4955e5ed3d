#include "recovery/launch/invocation.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "base/unique_fd.h"
#include "checkpoint/fs/files.h"

namespace relight {
namespace {

constexpr size_t kMaxNameBytes = 48;

bool IsPlain(std::string_view word, std::string_view marks) {
  return !word.empty() && std::all_of(word.begin(), word.end(), [&](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains(marks, letter);
  });
}

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

std::string ShellWords(const std::vector<std::string>& words) {
  return absl::StrJoin(words, " ", [](std::string* out, const std::string& word) {
    absl::StrAppend(out, IsPlain(word, "_-./:=@,+%")
                             ? word
                             : absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'"));
  });
}

std::vector<std::string> Invocation::Runnable() const {
  std::vector<std::string> words = command;
  if (!program.empty()) words[0] = program;
  return words;
}

std::string Invocation::DefaultDir() const {
  const auto script = std::find_if(command.begin(), command.end(), [](const std::string& word) {
    return absl::EndsWith(word, ".py") || absl::EndsWith(word, ".sh");
  });
  std::string_view name = BaseName(script != command.end() ? *script : command[0]);
  if (!IsPlain(name, "_-.") || name.size() > kMaxNameBytes) name = "run";
  const auto digits = static_cast<uint32_t>(absl::ComputeCrc32c(ShellWords(command)));
  return AbsolutePath(absl::StrCat(".relight/", name, "-", absl::Hex(digits, absl::kZeroPad8)),
                      working_dir);
}

absl::StatusOr<std::string> Invocation::WriteReproducer(const pb::Options& options,
                                                        const std::string& folder) const {
  std::vector<std::string> words = {"relight", "run", "--diagnose"};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  };
  if (options.lightning()) words.emplace_back("--lightning");
  if (options.no_callback()) words.emplace_back("--no-callback");
  add("--dir", options.dir());
  add("--mirror", options.mirror());
  add("--checkpoints", options.checkpoints());
  add("--resume-args", options.resume_args());
  add("--inject", options.inject());
  add("--hang-timeout", options.has_hang_timeout() ? absl::StrCat(options.hang_timeout()) : "");
  const std::string script = absl::StrCat("cd ", ShellWords({working_dir}), " && exec ",
                                          ShellWords(words), " -- ", ShellWords(Runnable()), "\n");
  const std::string path = JoinPath(folder, "reproduce.sh");
  UniqueFd(creat(path.c_str(), S_IRUSR | S_IWUSR)).reset();
  RETURN_IF_ERROR(WriteWholeFile(RealFileSystem(), path, script));
  return ShellWords({"sh", path});
}

}  // namespace relight
