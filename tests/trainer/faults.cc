#include "tests/trainer/faults.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <vector>

#include "checkpoint/snapshot/slot_header.h"
#include "relight/relight.hpp"

#ifdef __SANITIZE_ADDRESS__
// A forked child has lost its parent's threads, so what their stacks held would count as leaked.
static const pid_t kParent = getpid();
extern "C" int __lsan_is_turned_off() { return getpid() != kParent; }
#endif

namespace {

std::vector<char*> Mappings(const std::string& name) {
  std::vector<char*> starts;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(name) == std::string::npos) continue;
    starts.push_back(reinterpret_cast<char*>(std::stoull(line, nullptr, 16)));
  }
  return starts;
}

// As a wild write would. With `newest_only`, the one of `step`.
void DamageSnapshots(int64_t step, bool newest_only) {
  for (char* slot : Mappings("relight-slot")) {
    const auto& label = reinterpret_cast<relight::SlotHeader*>(slot)->label;
    if (label.ticket != 0 && (!newest_only || label.step == step)) slot[label.host_area + 1] ^= 1;
  }
}

void ShowWhatAChildInherits() {
  std::fflush(nullptr);
  if (fork() == 0) {
    size_t inherited = Mappings("memfd:relight").size();
    for (const auto& descriptor : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code ignored;
      const std::string target = std::filesystem::read_symlink(descriptor, ignored);
      inherited +=
          target.find("relight-") == target.find("memfd:") + 6 || target.find("socket:") == 0;
    }
    struct sigaction action{};
    sigaction(SIGTERM, nullptr, &action);
    std::printf("child inherits %zu\n", inherited + (action.sa_handler != SIG_DFL));
    std::exit(0);
  }
  wait(nullptr);
}

void FaultOnGpu(const std::string& reaction, const Machine& machine) {
  relight_scope_enter(machine.stream(), "forward");
  relight_scope_enter(machine.stream(), "attention");
  machine.QueueIllegalAccess();
  relight_scope_leave(machine.stream());
  relight_scope_leave(machine.stream());
  const int error = machine.Synchronize();
  if (reaction == "exit") std::exit(1);
  if (reaction == "abort") std::abort();
  if (reaction == "throw") throw std::runtime_error("my own check failed");
  if (reaction == "check")
    relight_call_failed(RELIGHT_API_CUDA_RUNTIME, error, nullptr, "sync()", "a.cu", 7);
  if (reaction == "library")
    relight_call_failed(RELIGHT_API_CUBLAS, 13, "FAILED", "gemm()", "a.cu", 8);
  while (true) pause();
}

}  // namespace

bool FirstTime(const Flags& flags, const std::string& name) {
  const int marker =
      open((flags.Text("dir") + "." + name).c_str(), O_CREAT | O_EXCL | O_WRONLY, 0600);
  if (marker < 0) return false;
  close(marker);
  std::printf("mishap %s\n", name.c_str());
  return true;
}

void CauseMishaps(const Flags& flags, const Machine& machine, int64_t step) {
  const auto now = [&](const char* name) {
    return flags.Number(name) == step && FirstTime(flags, name);
  };
  if (now("damage_newest") || now("damage_all")) {
    machine.Synchronize();
    DamageSnapshots(step, flags.Has("damage_newest"));
    raise(SIGSEGV);
  }
  if (now("damage_gpu")) {
    machine.Synchronize();
    for (char* buffer : Mappings("fake-gpu-memory")) buffer[5] ^= 1;
    FaultOnGpu("check", machine);
  }
  if (now("gpu_fault")) FaultOnGpu(flags.Text("reaction"), machine);
  if (flags.Number("allocate") == step) {
    machine.Synchronize();  // So that a snapshot has been committed by then.
    machine.Allocate(flags.Number("allocate_bytes"));
  }
  if (now("dawdle")) usleep(500'000);  // So that the tiers catch up.
  if (now("fork")) ShowWhatAChildInherits();
  if (now("signal")) raise(flags.Number("signal_number"));
  if (now("stall")) {
    machine.Synchronize();
    std::puts("stalled");
    while (true) pause();
  }
}
