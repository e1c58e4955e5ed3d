#include "tests/support/training.h"

#include <filesystem>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "recovery/journal/journal.h"

namespace relight::test {

std::ostream& operator<<(std::ostream& out, const Trained& trained) {
  return out << "exit " << trained.exit_code << "\n" << trained.out << trained.err;
}

std::vector<std::string> Training::Command(const std::string& more) const {
  std::vector<std::string> command =
      absl::StrSplit(arguments_ + " " + more, ' ', absl::SkipEmpty());
  command.insert(command.begin(), {Built("tests/trainer/trainer"), "dir=" + dir()});
  return command;
}

Environment Training::Variables(Environment more) {
  more["LD_LIBRARY_PATH"] =
      std::filesystem::path(Built("tests/runtime/fake_gpu/libcuda.so.1")).parent_path();
  return more;
}

Trained Training::Run(const std::string& more, const Environment& environment) const {
  Trained trained{RunCommand(Command(more), Variables(environment)), ""};
  if (const size_t at = trained.out.rfind("digest "); at != std::string::npos) {
    trained.digest = trained.out.substr(at + 7, 16);
  }
  return trained;
}

std::string Training::Undisturbed(const std::string& more) const {
  const Training other(arguments_);
  const Trained trained = other.Run(more);
  EXPECT_TRUE(trained.exit_code == 0 && !trained.digest.empty() && other.Faults().empty())
      << trained;
  return trained.digest.empty() ? "none" : trained.digest;
}

std::string Training::CheckpointFile(int64_t step) const {
  return absl::StrFormat("%s/checkpoints/step-%09d/rank-0.safetensors", dir(), step);
}

std::vector<int64_t> CheckpointsIn(const std::string& root) {
  std::set<int64_t> steps;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root + "/checkpoints", ignored)) {
    const std::string name = entry.path().filename();
    if (name.rfind("step-", 0) == 0 && entry.path().extension() != ".partial")
      steps.insert(std::stoll(name.substr(5)));
  }
  return {steps.begin(), steps.end()};
}

std::vector<int64_t> SetAsideIn(const std::string& root) {
  std::set<int64_t> steps;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root + "/set-aside", ignored)) {
    for (const int64_t step : CheckpointsIn(entry.path())) steps.insert(step);
  }
  return {steps.begin(), steps.end()};
}

std::vector<pb::Fault> Training::Faults() const {
  std::vector<pb::Fault> faults;
  ReadJournal(dir(), [&](const pb::Event& event) {
    if (event.has_failed()) faults.push_back(event.failed().fault());
  }).IgnoreError();
  return faults;
}

std::vector<pb::Event::Restored> Training::Restores() const {
  std::vector<pb::Event::Restored> restores;
  ReadJournal(dir(), [&](const pb::Event& event) {
    if (event.has_restored()) restores.push_back(event.restored());
  }).IgnoreError();
  return restores;
}

void FlipLastBit(const std::string& path) {
  std::string bytes = ReadFile(path);
  bytes.back() ^= 1;
  WriteFile(path, bytes);
}

}  // namespace relight::test
