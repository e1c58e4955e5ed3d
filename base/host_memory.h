// How much of the machine's memory Relight may take without taking it from the trainer.
#pragma once

#include <cstdint>
#include <string>

namespace relight {

// What is available within this process's cgroup, less headroom. `root` stands for "/".
uint64_t HostRoom(const std::string& root = "");

// What this process holds that no file backs.
uint64_t OwnHostBytes();

}  // namespace relight
