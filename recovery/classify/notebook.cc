#include "recovery/classify/notebook.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

namespace relight::classify {
namespace {

constexpr size_t kLongestHead = 256;
constexpr size_t kLongestKey = 32;

char Unescaped(char c) {
  constexpr std::string_view kLetters = "nrtbf";
  const size_t at = kLetters.find(c);
  return at == std::string_view::npos ? c : "\n\r\t\b\f"[at];
}

}  // namespace

void NotebookFilter::Feed(std::string_view text, TextSink sink) {
  if (state_ == State::kSniffing) text = Sniff(text, sink);
  if (state_ != State::kSniffing) sink(Scan(text, sink));
}

std::string_view NotebookFilter::Sniff(std::string_view text, TextSink sink) {
  while (state_ == State::kSniffing && !text.empty()) {
    head_ += text.front();
    text.remove_prefix(1);
    std::string squeezed;
    for (const char c : head_) {
      if (!absl::ascii_isspace(c)) squeezed += c;
    }
    state_ = State::kPlain;
    for (const std::string_view opening : {R"({"cells":[)", R"({"nbformat)", R"({"metadata":{)"}) {
      if (head_.size() < kLongestHead && absl::StartsWith(opening, squeezed)) {
        state_ = opening == squeezed ? State::kStructure : State::kSniffing;
      }
    }
    if (state_ != State::kSniffing) sink(Scan(head_, sink));
  }
  return text;
}

std::string_view NotebookFilter::Scan(std::string_view text, TextSink sink) {
  std::string out;
  for (; state_ != State::kPlain && !text.empty(); text.remove_prefix(1)) {
    if (state_ == State::kStructure) {
      Structure(text.front(), out);
    } else {
      StringByte(text.front(), out);
    }
  }
  sink(out);
  return text;
}

void NotebookFilter::Structure(char c, std::string& out) {
  if (c == '{' || c == '[') {
    objects_[++depth_ % objects_.size()] = in_key_ = c == '{';
    if (c == '[' && key_ == "outputs" && outputs_depth_ == 0) outputs_depth_ = depth_;
  } else if (c == '}' || c == ']') {
    if (outputs_depth_ != 0) out += '\n';
    if (depth_ == outputs_depth_) outputs_depth_ = 0;
    if (--depth_ == 0) state_ = State::kPlain;
    key_.clear();
  } else if (c == ',' || c == ':') {
    in_key_ = c == ',' && InObject();
  } else if (c == '"') {
    state_ = State::kString;
    printing_ = !in_key_ && InOutput();
    if (in_key_) key_.clear();
  }
}

bool NotebookFilter::InOutput() const {
  return outputs_depth_ != 0 && (key_ == "text" || key_ == "text/plain" || key_ == "traceback" ||
                                 key_ == "ename" || key_ == "evalue");
}

void NotebookFilter::StringByte(char c, std::string& out) {
  if (state_ == State::kUnicode) {
    hex_ += c;
    if (hex_.size() < 4) return;
    uint32_t unit = 0;
    if (printing_ && absl::SimpleHexAtoi(hex_, &unit)) units_.Append(unit, out);
    hex_.clear();
    state_ = State::kString;
    return;
  }
  if (state_ == State::kEscape) {
    state_ = c == 'u' ? State::kUnicode : State::kString;
    if (c == 'u') return;
    c = Unescaped(c);
  } else if (c == '\\') {
    state_ = State::kEscape;
    return;
  } else if (c == '"') {
    return EndString(out);
  }
  if (printing_) out += c;
  if (in_key_ && key_.size() < kLongestKey) key_ += c;
}

void NotebookFilter::EndString(std::string& out) {
  state_ = State::kStructure;
  if (!printing_) return;
  if (key_ == "ename") {
    out += ": ";
  } else if (key_ == "traceback" || InObject()) {  // The pieces of a text carry their own ends.
    out += '\n';
  }
}

}  // namespace relight::classify
