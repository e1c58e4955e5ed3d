#include "recovery/classify/line_splitter.h"

#include <cstdint>
#include <cstring>

namespace relight::classify {
namespace {

constexpr size_t kLongestLine = 8192;
constexpr size_t kOverlap = 512;  // Longer than any signature.

// The number of bytes before the first control character.
size_t PrintablePrefix(std::string_view text) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  size_t at = 0;
  for (uint64_t word = 0; at + sizeof word <= text.size(); at += sizeof word) {
    std::memcpy(&word, text.data() + at, sizeof word);
    if (((word - kEachByte * ' ') & ~word & (kEachByte * 0x80)) != 0) break;
  }
  while (at < text.size() && static_cast<unsigned char>(text[at]) >= ' ') ++at;
  return at;
}

}  // namespace

void LineSplitter::Feed(std::string_view text, TextSink sink) {
  while (!text.empty()) {
    if (state_ == State::kText) {
      const size_t printable = PrintablePrefix(text);
      Append(text.substr(0, printable), sink);
      text.remove_prefix(printable);
      if (text.empty()) return;
    }
    Control(text.front(), sink);
    text.remove_prefix(1);
  }
}

void LineSplitter::Append(std::string_view text, TextSink sink) {
  while (line_.size() + text.size() > kLongestLine) {
    const size_t room = kLongestLine - line_.size();
    line_ += text.substr(0, room);
    text.remove_prefix(room);
    sink(line_);
    line_.replace(0, kLongestLine - kOverlap, "... ");
  }
  line_ += text;
}

void LineSplitter::Control(char c, TextSink sink) {
  if (c == '\0') return;
  if (c == '\n' || c == '\r' || c == '\b') {
    if (!line_.empty()) sink(line_);
    line_.clear();
    state_ = State::kText;
  } else if (c == '\x1b') {
    state_ = State::kEscape;
  } else if (state_ == State::kText) {
    if (c == '\t') Append(" ", sink);
  } else if (state_ == State::kEscape) {
    if (c >= ' ' && c <= '/') return;  // As in ESC ( B.
    state_ = c == '[' ? State::kSequence : (c == ']' ? State::kCommand : State::kText);
  } else if (state_ == State::kSequence ? c < ' ' || c > '?' : c == '\a') {
    state_ = State::kText;
  }
}

}  // namespace relight::classify
