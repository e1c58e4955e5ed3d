#include "base/host_memory.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace relight {
namespace {

constexpr uint64_t kLeastHostHeadroom = 64 << 20;

uint64_t Less(uint64_t amount, uint64_t taken) { return amount - std::min(amount, taken); }

// The number after `key` on the first line that starts with it.
std::optional<uint64_t> Field(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!absl::StartsWith(line, key)) continue;
    char* end = nullptr;
    const uint64_t value = std::strtoull(line.c_str() + key.size(), &end, 10);
    if (end == line.c_str() + key.size()) break;  // As in "max".
    return value;
  }
  return std::nullopt;
}

struct HostMemory {
  uint64_t total;
  uint64_t available;
};

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* prefix;  // Of the lines of memory.stat that count the children too.
};
constexpr CgroupFiles kVersion1 = {"/sys/fs/cgroup/memory", "/memory.limit_in_bytes",
                                   "/memory.usage_in_bytes", "total_"};
constexpr CgroupFiles kVersion2 = {"/sys/fs/cgroup", "/memory.max", "/memory.current", ""};

// A limit may stand at any level. In a container the upper ones are not mounted.
void ApplyLimits(const std::string& root, const CgroupFiles& files, std::string group,
                 HostMemory& memory) {
  for (;; group.resize(group.rfind('/'))) {
    const std::string dir = absl::StrCat(root, files.mount, group);
    if (const std::optional<uint64_t> limit = Field(dir + files.limit)) {
      uint64_t used = Field(dir + files.usage).value_or(0);
      for (const char* cache : {"inactive_file ", "active_file "}) {
        used =
            Less(used, Field(dir + "/memory.stat", absl::StrCat(files.prefix, cache)).value_or(0));
      }
      memory = {std::min(memory.total, *limit), std::min(memory.available, Less(*limit, used))};
    }
    if (!absl::StrContains(group, '/')) return;
  }
}

}  // namespace

uint64_t HostRoom(const std::string& root) {
  const std::string meminfo = root + "/proc/meminfo";
  HostMemory memory = {Field(meminfo, "MemTotal:").value_or(0) << 10,
                       Field(meminfo, "MemAvailable:").value_or(0) << 10};
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    if (parts[1].empty()) ApplyLimits(root, kVersion2, parts[2], memory);
    if (absl::StrContains(parts[1], "memory")) ApplyLimits(root, kVersion1, parts[2], memory);
  }
  return Less(memory.available, std::max(kLeastHostHeadroom, memory.total / 10));
}

uint64_t OwnHostBytes() { return Field("/proc/self/status", "RssAnon:").value_or(0) << 10; }

}  // namespace relight
