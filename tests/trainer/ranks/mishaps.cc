#include "tests/trainer/ranks/mishaps.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "checkpoint/snapshot/slot_header.h"

namespace {

// As a wild write would. With `from_step`, only those of that step or later.
void DamageSnapshots(int64_t from_step) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("relight-slot") == std::string::npos) continue;
    char* slot = reinterpret_cast<char*>(std::stoull(line, nullptr, 16));
    const auto& label = reinterpret_cast<relight::SlotHeader*>(slot)->label;
    if (label.ticket != 0 && label.step >= from_step) slot[label.host_area + 1] ^= 1;
  }
}

bool HoldsTensorFile(const std::string& folder) {
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->path().string().find(".safetensors") != std::string::npos) return true;
  }
  return false;
}

}  // namespace

bool Mishaps::Names(const std::string& name, int64_t step) const {
  const std::string value = flags_.Text(name);
  return flags_.Number(name) == step &&
         value.find(std::to_string(rank_), value.find(':')) != std::string::npos;
}

std::string Mishaps::Proof(const std::string& name, int rank) const {
  return flags_.Text("dir") + "." + name + "." + std::to_string(rank);
}

bool Mishaps::Due(const std::string& name, int64_t step) const {
  if (!Names(name, step)) return false;
  const int proof = open(Proof(name, rank_).c_str(), O_CREAT | O_EXCL | O_WRONLY, 0600);
  return proof >= 0 && close(proof) == 0;
}

void Mishaps::CrashTogether() const {
  const std::string value = flags_.Text("crash");
  for (size_t at = value.find(':') + 1; at < value.size(); at += 2) {
    while (access(Proof("crash", value[at] - '0').c_str(), F_OK) != 0) std::this_thread::yield();
  }
  raise(SIGSEGV);
}

void Mishaps::DieOnceAPartIsBegun() const {
  std::thread([parts = flags_.Text("dir") + "/parts"] {
    while (!HoldsTensorFile(parts)) usleep(100);
    raise(SIGKILL);
  }).detach();
}

void Mishaps::Cause(int64_t step) const {
  if (Due("crash", step)) CrashTogether();
  if (Due("die_saving", step)) DieOnceAPartIsBegun();
  if (Due("damage_newest", step)) {
    DamageSnapshots(step);
    raise(SIGKILL);
  }
  if (Due("damage_all", step)) {
    DamageSnapshots(0);
    raise(SIGKILL);
  }
  if (Due("exit", step)) {
    std::fprintf(stderr, "no such data file\n");
    std::exit(3);
  }
  if (Due("signal", step)) raise(SIGTERM);
  if (Due("stall", step)) {
    while (true) pause();
  }
}
