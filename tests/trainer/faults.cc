#include "tests/trainer/faults.h"

#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "checkpoint/snapshot/slot_header.h"

#ifdef __SANITIZE_ADDRESS__
// A forked child has lost its parent's threads, so what their stacks held would count as leaked.
static const pid_t kParent = getpid();
extern "C" int __lsan_is_turned_off() { return getpid() != kParent; }
#endif

namespace relight::test {
namespace {

namespace fs = std::filesystem;

// As a wild write would.
void DamageSnapshots(int64_t from_step) {
  for (const auto& [slot, end] : Mappings("relight-slot")) {
    const auto& label = reinterpret_cast<SlotHeader*>(slot)->label;
    if (label.ticket != 0 && label.step >= from_step) slot[label.host_area + 1] ^= 1;
  }
}

void WriteOverSharedProgress() {
  for (const auto& [begin, end] : Mappings("relight-progress")) {
    Print("planted wild_write");
    std::fill(begin, end, 0x3f);
  }
}

void ShowWhatAChildInherits() {
  std::fflush(nullptr);
  if (fork() == 0) {
    size_t inherited = Mappings("memfd:relight").size();
    for (const auto& descriptor : fs::directory_iterator("/proc/self/fd")) {
      std::error_code ignored;
      const std::string target = fs::read_symlink(descriptor, ignored);
      inherited +=
          target.find("relight-") == target.find("memfd:") + 6 || target.find("socket:") == 0;
    }
    struct sigaction action{};
    sigaction(SIGTERM, nullptr, &action);
    Print("child inherits " + std::to_string(inherited + (action.sa_handler != SIG_DFL)));
    std::exit(0);
  }
  wait(nullptr);
}

void AwaitFile(const std::string& path) {
  while (!fs::exists(path)) usleep(500);
}

void CrashTogether(const std::string& value) {
  for (size_t at = value.find(':') + 1; at < value.size(); at += 2) {
    AwaitFile(ProofOf("crash_together", value[at] - '0'));
  }
  raise(SIGSEGV);
}

void DieOnceAPartIsBegun(const std::string& parts) {
  for (std::error_code error;; usleep(100)) {
    for (fs::recursive_directory_iterator entry(parts, error), end; !error && entry != end;
         entry.increment(error)) {
      if (entry->path().string().find(".safetensors") != std::string::npos) raise(SIGKILL);
    }
  }
}

}  // namespace

std::vector<std::pair<char*, char*>> Mappings(const std::string& name) {
  std::vector<std::pair<char*, char*>> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(name) == std::string::npos) continue;
    const auto address = [&](size_t at) { return std::stoull(line.substr(at), nullptr, 16); };
    found.emplace_back(reinterpret_cast<char*>(address(0)),
                       reinterpret_cast<char*>(address(line.find('-') + 1)));
  }
  return found;
}

void PlantFaults(const Model& model, int64_t step) {
  if (OnceAt("damage_newest", step) || OnceAt("damage_all", step)) {
    model.Wait();
    DamageSnapshots(Has("damage_newest") ? step : 0);
    raise(SIGSEGV);
  }
  if (OnceAt("crash_together", step)) CrashTogether(Text("crash_together"));
  if (OnceAt("die_saving", step)) std::thread(DieOnceAPartIsBegun, Text("dir") + "/parts").detach();
  if (OnceAt("delay", step)) usleep(500'000);  // So that the tiers catch up.
  if (OnceAt("fork", step)) ShowWhatAChildInherits();
  if (OnceAt("signal", step)) raise(Number("signal_number", SIGTERM));
  if (OnceAt("stall", step)) {
    model.Wait();
    Print("stalled");
    while (true) pause();
  }

  // These come back in every attempt.
  if (At("pause", step)) {
    std::ofstream("paused").flush();
    AwaitFile("go");
  }
  if (At("idle", step)) {
    const NoHangTimeout suspended;
    sleep(3);
  }
  if (At("exit", step)) {
    std::fputs("index out of range\n", stderr);
    std::exit(3);
  }
  if (At("kill", step) && Number("spared_attempt") != AttemptNumber()) {
    if (Has("wild_write")) WriteOverSharedProgress();
    raise(SIGKILL);
  }
}

}  // namespace relight::test
