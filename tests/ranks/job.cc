#include "tests/ranks/job.h"

#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "bench/ranks/mpirun.h"
#include "recovery/journal/journal.h"

namespace relight::test {
namespace {

// What `describe` says of each event, where it says anything.
Words Describe(const std::string& dir, int machine,
               const std::function<std::string(const pb::Event&)>& describe) {
  Words words;
  const std::string folder = machine == 0 ? dir : absl::StrCat(dir, "/machines/", machine);
  ReadJournal(folder, [&](const pb::Event& event) {
    const std::string word = describe(event);
    if (!word.empty()) words.push_back(absl::AsciiStrToLower(word));
  }).IgnoreError();
  return words;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  return out << "exit " << outcome.exit_code << "\n" << outcome.out << outcome.err;
}

Words Printed(const std::string& out, const std::string& what) {
  Words values;
  for (const std::string_view line : absl::StrSplit(out, '\n')) {
    const Words words = absl::StrSplit(line, ' ');
    if (words.size() != 4 || words[0] != "rank" || words[2] != what) continue;
    const size_t rank = std::stoul(words[1]);
    if (rank >= values.size()) values.resize(rank + 1);
    values[rank] = words[3];
  }
  return values;
}

bool HasMpi() { return !FindMpirun().empty(); }

Words Job::Command(const std::string& more) const {
  Words command = {Built("bin/relight"), "run"};
  Words own;
  for (const std::string_view word :
       Words(absl::StrSplit(arguments_ + " " + more, ' ', absl::SkipEmpty()))) {
    (absl::StartsWith(word, "--") ? command : own).emplace_back(word);
  }
  const auto add = [&](const Words& words) {
    command.insert(command.end(), words.begin(), words.end());
  };
  add({"--"});
  if (program_ != kOverSockets) add(Mpirun(ranks_, scratch_.path()));
  switch (program_) {
    case kOverSockets:
      add({Built("tests/trainer/ranks/over_sockets"), "dir=" + dir(),
           absl::StrCat("ranks=", ranks_)});
      break;
    case kOverMpi:
      add({Built("tests/trainer/ranks/over_mpi"), "dir=" + dir()});
      break;
    case kCpuExample:
      add({Built("examples/mpi/train_cpu"), dir()});
      break;
    case kNcclExample:
      // Two ranks may share a GPU only if NCCL takes them for two hosts.
      add({"sh", "-c", R"(NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec "$0" "$@")",
           Built("examples/mpi/train_nccl"), dir()});
      break;
  }
  add(own);
  return command;
}

Environment Job::Variables() const {
  if (program_ == kNcclExample) return {{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_IB_DISABLE", "1"}};
  if (program_ != kOverSockets) return {};
  return {{"LD_LIBRARY_PATH", Built("tests/runtime/fake_gpu")}};
}

Words Job::Undisturbed(const std::string& more) const {
  const Job other(arguments_, program_, ranks_);
  const Outcome outcome = other.Run(more);
  const Words digests = Printed(outcome.out, "digest");
  std::set<std::string> distinct(digests.begin(), digests.end());
  distinct.erase("");
  if (outcome.exit_code != 0 || !other.Faults().empty() || std::size(distinct) != size_t(ranks_)) {
    throw std::runtime_error("the undisturbed run failed:\n" + outcome.out + outcome.err);
  }
  return digests;
}

::testing::AssertionResult Job::HasUndisturbedBits(const Outcome& outcome,
                                                   const std::string& more) const {
  const Words expected = Undisturbed(more);
  return ::testing::AssertionResult(outcome.exit_code == 0 &&
                                    Printed(outcome.out, "digest") == expected)
         << "expected " << absl::StrJoin(expected, " ") << ", and got exit " << outcome.exit_code
         << "\n"
         << outcome.out << outcome.err;
}

std::string Job::File(int64_t step, const std::string& name) const {
  return absl::StrFormat("%s/checkpoints/step-%09d/%s", dir(), step, name);
}

Steps Job::Checkpoints() const {
  std::set<int64_t> steps;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(dir() + "/checkpoints", ignored)) {
    const std::string name = entry.path().filename();
    if (absl::StartsWith(name, "step-") && !entry.path().has_extension()) {
      steps.insert(std::stoll(name.substr(5)));
    }
  }
  return {steps.begin(), steps.end()};
}

bool Job::Happened(const std::string& mishap, int rank) const {
  return Exists(absl::StrCat(dir(), ".", mishap, ".", rank));
}

Words Job::Faults(int machine) const {
  return Describe(dir(), machine, [](const pb::Event& event) -> std::string {
    if (!event.has_failed()) return "";
    const pb::Fault& fault = event.failed().fault();
    return absl::StrCat(pb::FailureKind_Name(fault.kind()), "@", fault.step(),
                        fault.has_rank() ? absl::StrCat(":", fault.rank()) : "");
  });
}

Words Job::Restores(int machine) const {
  return Describe(dir(), machine, [](const pb::Event& event) -> std::string {
    if (event.restored().tier() == pb::NO_TIER) return "";
    return absl::StrCat(pb::Tier_Name(event.restored().tier()), "@", event.restored().id().step());
  });
}

Words Job::Answers() const {
  return Describe(dir(), 0, [](const pb::Event& event) -> std::string {
    return event.has_failed() ? pb::Event::Failed::Answer_Name(event.failed().answer()) : "";
  });
}

void FlipLastBit(const std::string& path) {
  std::string bytes = ReadFile(path);
  bytes.back() ^= 1;
  WriteFile(path, bytes);
}

}  // namespace relight::test
