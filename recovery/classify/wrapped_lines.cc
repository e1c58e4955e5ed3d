#include "recovery/classify/wrapped_lines.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace relight::classify {
namespace {

constexpr size_t kNarrowest = 40;
constexpr size_t kWidest = 400;
constexpr size_t kShortestCut = 50;  // Words are wrapped whole, so lines end short of the width.
constexpr size_t kHeadBytes = 160;
constexpr size_t kTailBytes = 240;
constexpr int kLinesOfMessage = 60;  // A command line may be quoted in it.

size_t Columns(std::string_view line) {
  return absl::c_count_if(line, [](char byte) { return (byte & 0xc0) != 0x80; });
}

// Its first four bytes, with all digits alike.
uint32_t StartOf(std::string_view line) {
  uint32_t start = 0;
  for (const unsigned char byte : line.substr(0, sizeof start)) {
    start = start << 8 | (absl::ascii_isdigit(byte) ? '0' : byte);
  }
  return start;
}

// A terminal knows nothing of prefixes, but a message's lines get theirs after it is wrapped.
std::string_view TextOf(const LineMatch& line, bool in_message) {
  return in_message && !absl::StartsWith(line.line(), "`") ? line.body() : line.line();
}

bool BeginsAnew(const LineMatch& line) {
  return line.Has(kUncaught) || line.Has(kTraceback) || line.Has(kFrame) || line.Has(kOwnMessage);
}

}  // namespace

bool WrappedLines::IsNextRecord(const LineMatch& line) const {
  return message_lines_ == 0 && StartOf(line.line()) == last_start_;
}

WrappedLines::Joined WrappedLines::Join(const LineMatch& line) const {
  if (text_[0].empty() || IsNextRecord(line)) return {};
  if (full_lines_ >= 2 && !line.IsPlain() && !BeginsAnew(line) && !line.Has(kSerious)) {
    const LineMatch before(text_[0]);
    if (before.Has(kWarning) && !before.Has(kUncaught)) return {std::nullopt, lines_, true};
  }
  const std::string_view after = TextOf(line, message_lines_ > 0);
  for (const size_t gap : {0, 1}) {
    if (gap == 1 && message_lines_ == 0 && line.IsPlain()) break;
    const std::string joined =
        absl::StrCat(text_[gap], gap == 0 ? "" : " ", after.substr(0, kTailBytes));
    std::optional<Clue> clue = LineMatch(joined).FindClue(text_[gap].size());
    if (!clue || clue->rank <= Rank::kExit || line.Has(kWarning) || line.Has(kInfo)) continue;
    if (clue->kind == pb::USER_ERROR && message_lines_ > 0) continue;  // That much is known.
    if (line.Has(kUncaught) && !(may_be_cut_ && gap == 0 && clue->rank > Rank::kSymptom)) continue;
    if (clue->rank > Rank::kSymptom || may_be_cut_) return {clue, lines_};
  }
  return {};
}

void WrappedLines::Keep(const LineMatch& line, Role role) {
  const size_t bytes = line.line().size();
  const size_t columns = bytes > width_ ? Columns(line.line()) : bytes;
  // A space at the end may have been dropped.
  const bool is_wider = columns > width_ + 1;
  width_ = std::max(width_, columns);
  const bool is_full = columns + 1 >= width_ && width_ >= kNarrowest && width_ <= kWidest;
  if (is_wider) full_lines_ = 0;
  const bool goes_on = !text_[0].empty() && may_be_cut_ && !IsNextRecord(line) &&
                       (!is_wider || message_lines_ > 0) && (line.IsPlain() || !BeginsAnew(line));
  full_lines_ = is_full && goes_on ? full_lines_ + 1 : static_cast<int>(is_full);
  last_start_ = StartOf(line.line());

  if (role == Role::kError && !line.Has(kTraceback)) {
    message_lines_ = kLinesOfMessage;
  } else if (message_lines_ > 0) {
    message_lines_ = role == Role::kSource || BeginsAnew(line) ? 0 : message_lines_ - 1;
  }
  if (role == Role::kSource || (message_lines_ == 0 && !is_full)) return text_[0].clear();

  may_be_cut_ = is_full || bytes >= kShortestCut;
  lines_ = goes_on ? lines_ + 1 : 1;
  for (const size_t gap : {0, 1}) {
    std::string& text = text_[gap];
    if (goes_on) {
      absl::StrAppend(&text, gap == 0 ? "" : " ", TextOf(line, message_lines_ > 0));
    } else {
      text = line.line();
    }
    if (text.size() > kHeadBytes + kTailBytes) {
      text.replace(kHeadBytes, text.size() - kHeadBytes - kTailBytes, " ... ");
    }
  }
}

}  // namespace relight::classify
