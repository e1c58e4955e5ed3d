// What `relight run` costs a command: the rate at which it relays output, its memory, and its CPU
// time while the command is silent. Exits 1 if a target is missed.
//
//   supervisor_bench [PATH_OF_RELIGHT]
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kBytes = 512 << 20;
constexpr int kRounds = 5;
constexpr int kIdleSeconds = 10;
constexpr double kLeastMbPerSecond = 100;
constexpr double kMostMb = 30;

std::string Block(const std::string& pattern) {
  std::string block;
  for (int step = 0; block.size() < (1 << 20); ++step) {
    const std::string number = std::to_string(step);
    if (pattern == "log lines") {
      block += "[rank0] INFO step " + number + " | loss 2.3026 | lr 3.0e-04 | 51234 tokens/s\n";
    } else if (pattern == "progress bar") {
      block += "\r\033[32m 45%|████▌     |\033[0m " + number + "/100000 [00:12<00:15, 36.1it/s]";
    } else {
      block += number + ' ';
    }
  }
  block.resize(1 << 20);
  return block;
}

// The command under test: prints, then stays silent until its stdin closes.
int Print(const std::string& pattern) {
  const std::string block = Block(pattern);
  for (size_t done = 0; done < kBytes; done += block.size()) {
    if (std::fwrite(block.data(), 1, block.size(), stdout) != block.size()) return 1;
  }
  std::fflush(stdout);
  return std::getchar() == EOF ? 0 : 1;
}

double PeakMb(pid_t pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind("VmHWM:", 0) == 0) return std::stod(line.substr(6)) * 1024 / 1e6;
  }
  throw std::runtime_error("cannot read the supervisor's memory use");
}

double CpuMs(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw std::runtime_error("cannot read the supervisor's CPU time");
  }
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

struct Sample {
  double mb_per_second = 0;
  double peak_mb = 0;
  double idle_cpu_ms = 0;
};

Sample Measure(const std::vector<std::string>& command, bool idle) {
  int input[2];
  int output[2];
  if (pipe2(input, O_CLOEXEC) != 0 || pipe2(output, O_CLOEXEC) != 0)
    throw std::runtime_error("pipe");
  const pid_t pid = fork();
  if (pid < 0) throw std::runtime_error("fork");
  if (pid == 0) {
    dup2(input[0], STDIN_FILENO);
    dup2(output[1], STDOUT_FILENO);
    std::vector<char*> argv(command.size() + 1);
    std::transform(command.begin(), command.end(), argv.begin(),
                   [](const std::string& word) { return const_cast<char*>(word.c_str()); });
    execv(argv[0], argv.data());
    _exit(127);
  }
  close(input[0]);
  close(output[1]);

  std::vector<char> buffer(1 << 20);
  Clock::time_point first_byte;
  for (size_t received = 0; received < kBytes;) {
    const ssize_t size = read(output[0], buffer.data(), buffer.size());
    if (size <= 0) throw std::runtime_error("the output of " + command[0] + " ended early");
    if (received == 0) first_byte = Clock::now();
    received += size;
  }
  Sample sample;
  sample.mb_per_second =
      kBytes / 1e6 / std::chrono::duration<double>(Clock::now() - first_byte).count();
  if (idle) {
    sleep(1);  // The log is flushed a moment after the output.
    const double before = CpuMs(pid);
    sleep(kIdleSeconds);
    sample.idle_cpu_ms = CpuMs(pid) - before;
  }
  sample.peak_mb = PeakMb(pid);
  close(input[1]);
  int status = 0;
  waitpid(pid, &status, 0);
  close(output[0]);
  if (status != 0) throw std::runtime_error(command[0] + " failed");
  return sample;
}

bool Compare(const std::string& self, const std::string& relight, const std::string& dir) {
  bool met = true;
  Sample worst;
  std::printf("%-14s %28s %20s\n", "output", "relayed, MB/s (least-most)", "plain pipe, MB/s");
  for (const std::string pattern : {"log lines", "progress bar", "one line"}) {
    std::vector<double> relayed;
    std::vector<double> plain;
    for (int round = 0; round < kRounds; ++round) {
      const Sample sample = Measure(
          {relight, "run", "--dir", dir, "--max-restarts", "0", "--", self, "--print", pattern},
          /*idle=*/round == 0 && pattern == "log lines");
      relayed.push_back(sample.mb_per_second);
      worst.peak_mb = std::max(worst.peak_mb, sample.peak_mb);
      worst.idle_cpu_ms = std::max(worst.idle_cpu_ms, sample.idle_cpu_ms);
      plain.push_back(Measure({self, "--print", pattern}, /*idle=*/false).mb_per_second);
      std::filesystem::remove_all(dir);
    }
    std::sort(relayed.begin(), relayed.end());
    std::sort(plain.begin(), plain.end());
    std::printf("%-14s %14.0f (%5.0f-%5.0f) %20.0f\n", pattern.c_str(), relayed[kRounds / 2],
                relayed.front(), relayed.back(), plain[kRounds / 2]);
    met &= relayed[kRounds / 2] >= kLeastMbPerSecond;
  }
  std::printf("peak memory: %.1f MB\nCPU time in %d idle seconds: %.3f ms\n", worst.peak_mb,
              kIdleSeconds, worst.idle_cpu_ms);
  met &= worst.peak_mb < kMostMb && worst.idle_cpu_ms < 1;
  std::printf("targets (%.0f MB/s, %.0f MB, no idle CPU): %s\n", kLeastMbPerSecond, kMostMb,
              met ? "met" : "MISSED");
  return met;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 3 && std::string(argv[1]) == "--print") return Print(argv[2]);
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fprintf(stderr, "usage: supervisor_bench [PATH_OF_RELIGHT]\n");
    return 64;
  }
  const std::filesystem::path self = std::filesystem::canonical("/proc/self/exe");
  std::filesystem::path relight = self.parent_path() / "relight";  // As installed.
  if (!std::filesystem::exists(relight)) relight = self.parent_path() / "../../bin/relight";
  if (argc > 1) relight = argv[1];

  std::string scratch = std::filesystem::temp_directory_path() / "relight-bench-XXXXXX";
  bool met = false;
  try {
    if (mkdtemp(scratch.data()) == nullptr) throw std::runtime_error("cannot create " + scratch);
    met = Compare(self, relight, scratch + "/run");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "supervisor_bench: %s\n", error.what());
  }
  std::filesystem::remove_all(scratch);
  return met ? 0 : 1;
}
