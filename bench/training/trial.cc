#include "bench/training/trial.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "recovery/journal/journal.h"

namespace relight::bench {
namespace {

namespace fs = std::filesystem;

constexpr double kSpareSeconds = 45;

bool Within(double seconds, absl::FunctionRef<bool()> condition) {
  for (const double limit = Now() + seconds; Now() < limit;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return false;
}

pid_t Launch(const std::string& folder, const std::map<std::string, std::string>& options) {
  const std::string self = fs::read_symlink("/proc/self/exe");
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // So that the end of the whole tree can be awaited.
  const pid_t pid = fork();
  if (pid < 0) throw std::runtime_error("cannot start a worker");
  if (pid > 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  for (const auto& [name, value] : options) setenv(name.c_str(), value.c_str(), 1);
  execl(self.c_str(), self.c_str(), "--worker", folder.c_str(), nullptr);
  _exit(127);
}

// What went wrong, or nothing.
std::string Await(pid_t pid, const Job& job, const std::string& folder) {
  int status = 0;
  bool ended = false;
  constexpr double kMostStepSeconds = 0.1;
  const double planned =
      job.faults > 0 ? job.faults * job.fault_seconds : job.steps * kMostStepSeconds;
  const bool in_time = Within(kSpareSeconds + planned, [&] {
    ended = waitpid(pid, &status, WNOHANG) == pid;
    return ended || (!job.to_the_end && !ReadRecords(folder, Record::kDone).empty());
  });
  if (!ended) kill(pid, SIGKILL);  // Spares the time of a final save that nobody will read.
  if (!Within(kSpareSeconds, [] { return waitpid(-1, nullptr, WNOHANG) < 0; })) {
    return "a worker outlived its supervisor";
  }
  if (!in_time) return "the worker took too long";
  if (status == 0) return "";
  return WIFEXITED(status) ? absl::StrCat("the worker exited with code ", WEXITSTATUS(status))
                           : absl::StrCat("the worker died of signal ", WTERMSIG(status));
}

}  // namespace

Trial::Trial(const std::string& scratch, const Job& job,
             const std::map<std::string, std::string>& options) {
  std::string folder = fs::absolute(scratch) / "relight-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot write to " + scratch);
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  };
  WriteJob(folder, job);

  launch_time_ = Now();
  const std::string problem = Await(Launch(folder, options), job, folder);

  for (int64_t number = 0; number <= Record::kDone; ++number) {
    const auto kind = static_cast<Record::Kind>(number);
    records_[kind] = ReadRecords(folder, kind);
  }
  // A job without Relight has no journal.
  ReadJournal(folder + "/run", [&](const pb::Event& event) {
    journal_.push_back(event);
    std::cerr << "journal: " << event.ShortDebugString() << "\n";
  }).IgnoreError();
  // A profile, for the log: where a missed target lost its time.
  std::cerr << "step:milliseconds/of which at the boundary:";
  const std::vector<Record>& boundaries = records(Record::kBoundary);
  for (size_t i = 0; i < boundaries.size(); ++i) {
    std::cerr << absl::StrCat(" ", boundaries[i].step, ":", records(Record::kStep)[i].value * 1e3,
                              "/", boundaries[i].value * 1e3);
  }
  std::cerr << "\n";
  if (!problem.empty()) throw std::runtime_error(problem);
}

Samples Trial::Values(Record::Kind kind, int64_t begin, int64_t end) const {
  Samples values;
  for (const Record& record : records(kind)) {
    if (record.step >= begin && record.step < end) values.push_back(record.value);
  }
  if (values.empty()) throw std::runtime_error("the worker recorded nothing in the measured steps");
  return values;
}

}  // namespace relight::bench
