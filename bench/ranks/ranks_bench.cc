// Recovery of an MPI job on the CPU against its bare start-up, for 2, 4 and 8 ranks. Start-up runs
// from launching mpirun, without Relight, to the first finished step. Recovery runs from one rank's
// crash to the first finished step after it. Exits 1 if the target is missed.
//
//   ranks_bench [MEGABYTES_OF_STATE_IN_EACH_RANK]
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/ranks/mpirun.h"

namespace {

namespace fs = std::filesystem;

constexpr int kFaults = 7;
constexpr double kTarget = 1.3;

class Trials {
 public:
  Trials(int ranks, std::string megabytes, const fs::path& scratch)
      : ranks_(ranks), megabytes_(std::move(megabytes)), scratch_(scratch) {}

  double StartUp() const {
    const std::chrono::duration<double> began = std::chrono::steady_clock::now().time_since_epoch();
    return Run({}, "-").at(0).seconds - began.count();
  }

  std::vector<double> Recoveries() const {
    const fs::path dir = scratch_ / "run";
    const std::vector<Event> events = Run({folder_ / "../../bin/relight", "run", "--"}, dir);
    fs::remove_all(dir);
    std::vector<double> seconds;
    for (size_t i = 1; i < events.size(); ++i) {
      if (events[i - 1].name != "fault") continue;
      if (events[i].step == 0) throw std::runtime_error("the job started over");
      seconds.push_back(events[i].seconds - events[i - 1].seconds);
    }
    if (seconds.size() != kFaults) throw std::runtime_error("a fault did not fire");
    return seconds;
  }

 private:
  struct Event {
    std::string name;
    int64_t step = 0;
    double seconds = 0;
  };

  std::vector<Event> Run(std::vector<std::string> command, const std::string& dir) const {
    const fs::path times = scratch_ / "times";
    const fs::path log = scratch_ / "log";
    fs::remove(times);
    for (const std::string& word : relight::Mpirun(ranks_, scratch_)) command.push_back(word);
    command.insert(command.end(),
                   {folder_ / "worker", megabytes_, dir, std::to_string(kFaults), times});
    std::vector<char*> argv(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();

    const pid_t pid = fork();
    if (pid == 0) {
      dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
      dup2(creat(log.c_str(), 0600), STDERR_FILENO);
      execv(argv[0], argv.data());
      std::perror(argv[0]);
      _exit(127);
    }
    int status = 0;
    if (pid < 0 || waitpid(pid, &status, 0) != pid || status != 0) {
      std::ifstream said(log);
      throw std::runtime_error("the job failed:\n" +
                               std::string(std::istreambuf_iterator(said), {}));
    }
    std::vector<Event> events;
    std::ifstream lines(times);
    for (Event e; lines >> e.name >> e.step >> e.seconds;) events.push_back(e);
    return events;
  }

  int ranks_;
  std::string megabytes_;
  fs::path scratch_;
  fs::path folder_ = fs::canonical("/proc/self/exe").parent_path();
};

double PrintMedian(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  const double median = seconds[seconds.size() / 2];
  std::printf(" %12.0f (%5.0f-%5.0f)", median * 1e3, seconds.front() * 1e3, seconds.back() * 1e3);
  return median;
}

bool Compare(const std::string& megabytes, const fs::path& scratch) {
  std::printf("%s MB of state in each rank; ms, median (least-most) of %d\n%5s %26s %26s %6s\n",
              megabytes.c_str(), kFaults, "ranks", "bare start-up", "recovery", "ratio");
  bool met = true;
  for (const int ranks : {2, 4, 8}) {
    const Trials trials(ranks, megabytes, scratch);
    if (ranks == 2) trials.StartUp();  // Warms the file cache.
    // On both sides of the recoveries, in case the machine's load drifts.
    std::vector<double> start_ups;
    while (start_ups.size() < kFaults / 2) start_ups.push_back(trials.StartUp());
    const std::vector<double> recoveries = trials.Recoveries();
    while (start_ups.size() < kFaults) start_ups.push_back(trials.StartUp());

    std::printf("%5d", ranks);
    const double bare = PrintMedian(start_ups);
    const double ratio = PrintMedian(recoveries) / bare;
    std::printf(" %6.2f\n", ratio);
    met &= ratio <= kTarget;
  }
  std::printf("target (a ratio of at most %.1f): %s\n", kTarget, met ? "met" : "MISSED");
  return met;
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t megabytes = argc == 2 ? std::strtoll(argv[1], nullptr, 10) : 8;
  if (argc > 2 || megabytes <= 0) {
    std::fprintf(stderr, "usage: ranks_bench [MEGABYTES_OF_STATE_IN_EACH_RANK]\n");
    return 64;
  }
  std::string scratch = fs::temp_directory_path() / "relight-bench-XXXXXX";
  bool met = false;
  try {
    if (relight::FindMpirun().empty()) throw std::runtime_error("found no mpirun on the PATH");
    if (mkdtemp(scratch.data()) == nullptr) throw std::runtime_error("cannot create " + scratch);
    met = Compare(std::to_string(megabytes), scratch);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ranks_bench: %s\n", error.what());
  }
  fs::remove_all(scratch);
  return met ? 0 : 1;
}
