#include "checkpoint/store/layout.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "checkpoint/fs/crc32c.h"
#include "checkpoint/fs/files.h"

namespace relight {
namespace {

constexpr std::string_view kDigits = "0123456789";

// The number after `prefix` at the start of `text`, or 0.
template <typename Number>
Number TakeNumber(std::string_view prefix, std::string_view& text) {
  if (!absl::ConsumePrefix(&text, prefix)) return 0;
  const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(digits.size());
  Number number = 0;
  return absl::SimpleAtoi(digits, &number) ? number : 0;
}

}  // namespace

std::string CheckpointName(const pb::StateId& id) {
  std::string name = absl::StrFormat("step-%09d", id.step());
  if (id.lineage() != 0) absl::StrAppend(&name, "-l", id.lineage());
  if (id.revision() != 0) absl::StrAppend(&name, "-r", id.revision());
  return name;
}

std::optional<pb::StateId> ParseCheckpointName(std::string_view name) {
  std::string_view rest = name;
  pb::StateId id;
  id.set_step(TakeNumber<int64_t>("step-", rest));
  id.set_lineage(TakeNumber<uint32_t>("-l", rest));
  id.set_revision(TakeNumber<uint32_t>("-r", rest));
  // Any other spelling is somebody else's.
  return CheckpointName(id) == name ? std::optional(id) : std::nullopt;
}

std::string RunTag(std::string_view run_id) { return absl::StrFormat("%08x", Crc32c(run_id)); }

std::string FrozenName(uint64_t frozen_id) { return absl::StrFormat("%016x", frozen_id); }

std::optional<uint64_t> ParseFrozenName(std::string_view name) {
  uint64_t id = 0;
  return absl::SimpleHexAtoi(name, &id) && FrozenName(id) == name ? std::optional(id)
                                                                  : std::nullopt;
}

std::string WithoutTwinMark(std::string_view name) {
  if (name.find('(') == std::string_view::npos) return std::string(name);
  std::string plain;
  while (!name.empty()) {
    std::string_view rest = name;
    if (TakeNumber<int>(" (", rest) > 0 && absl::ConsumePrefix(&rest, ")")) {
      name = rest;
    } else {
      plain += name.front();
      name.remove_prefix(1);
    }
  }
  return plain;
}

std::string TwinName(std::string_view name, int number) {
  return number == 0 ? std::string(name) : absl::StrCat(name, " (", number, ")");
}

absl::StatusOr<std::vector<std::string>> FindWithTwins(FileSystem& fs, const std::string& root,
                                                       std::string_view name) {
  ASSIGN_OR_RETURN(const auto names, ListIfPresent(fs, root));
  std::vector<std::string> paths;
  for (const std::string& found : names) {
    if (WithoutTwinMark(found) == name) paths.push_back(JoinPath(root, found));
  }
  return paths;
}

}  // namespace relight
