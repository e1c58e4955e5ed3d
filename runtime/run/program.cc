#include "runtime/run/program.h"

#include <fstream>

#include "absl/algorithm/container.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/message.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/format/record.h"

namespace relight {
namespace {

uint32_t ChecksumOfFile(const char* path) {
  std::ifstream file(path, std::ios::binary);
  std::string piece(1 << 20, '\0');
  absl::crc32c_t sum{0};
  while (file.read(piece.data(), static_cast<std::streamsize>(piece.size())).gcount() > 0) {
    sum = absl::ExtendCrc32c(sum, {piece.data(), static_cast<size_t>(file.gcount())});
  }
  return static_cast<uint32_t>(sum);
}

std::string DescribeArguments(const Program& program, const pb::Origin& earlier) {
  std::vector<std::string> fresh;
  for (const std::string& word : program.arguments) {
    if (!absl::c_linear_search(earlier.arguments(), Crc32c(word)))
      fresh.push_back("'" + word + "'");
  }
  if (!fresh.empty()) return "it now has " + absl::StrJoin(fresh, " ");
  return static_cast<size_t>(earlier.arguments_size()) > program.arguments.size()
             ? "it now has fewer"
             : "their order differs";
}

}  // namespace

const Program& Program::OfThisProcess() {
  static const Program* const program = [] {
    auto* own = new Program{ChecksumOfFile("/proc/self/exe"), {}};
    std::ifstream words("/proc/self/cmdline", std::ios::binary);
    std::string word;
    std::getline(words, word, '\0');  // One program goes by many paths.
    while (std::getline(words, word, '\0')) own->arguments.push_back(word);
    return own;
  }();
  return *program;
}

pb::Origin Program::ToOrigin() const { return MakeOrigin(checksum, arguments); }

std::string TellChanges(const Program& program, const pb::ToWorker::Plan& plan) {
  if (!plan.has_origin()) return plan.told_of_other_arguments() ? "other arguments" : "";
  const pb::Origin& earlier = plan.origin();
  const OriginChanges changed = CompareOrigins(earlier, program.ToOrigin());
  std::vector<std::string> changes;
  if (changed.arguments) {
    changes.emplace_back("other arguments");
    if (!plan.restarted() && !plan.told_of_other_arguments()) {
      Say("the arguments have changed since this run last trained: ",
          DescribeArguments(program, earlier));
    }
  }
  if (changed.program && changed.programs_known) {
    changes.emplace_back("another program");
    if (!plan.restarted()) Say("the program has changed since this run last trained");
  }
  return absl::StrJoin(changes, " and ");
}

void AddEndOfRelease010(const Program& program, const pb::State& restored,
                        pb::ToWorker::Plan& plan) {
  const auto command = restored.environment().find("command");
  if (!restored.finished() || command == restored.environment().end() ||
      absl::StrContains(command->second, "relight._notebook") ||
      absl::EndsWith(command->second, Printable(absl::StrJoin(program.arguments, " ")))) {
    return;
  }
  plan.set_told_of_other_arguments(true);
  *plan.mutable_ended() = restored.id();
}

}  // namespace relight
