#include "cli/explain/saved_log.h"

#include <iconv.h>

#include <cerrno>
#include <istream>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "re2/re2.h"

namespace relight {
namespace {

constexpr size_t kHeadBytes = 512;  // They tell the form.
constexpr size_t kImageBytes = 4096;

bool IsBase64(char c) { return absl::ascii_isalnum(c) || c == '+' || c == '/'; }

// A file's text as UTF-8, without NULs and without what is invalid.
class Utf8Buffer : public std::streambuf {
 public:
  Utf8Buffer(iconv_t converter, size_t unit_bytes, std::string head, ReadPiece read)
      : converter_(converter), unit_bytes_(unit_bytes), raw_(std::move(head)), read_(read) {}

 private:
  int_type underflow() override {
    for (Convert(); text_.empty(); Convert()) {
      const std::string_view piece = read_();
      if (piece.empty()) return traits_type::eof();
      raw_ += piece;
    }
    // The parser would hold an image whole. What stays may be the end of an escape.
    if (text_.size() >= kImageBytes && absl::c_all_of(text_, IsBase64)) text_.resize(8);
    setg(text_.data(), text_.data(), text_.data() + text_.size());
    return traits_type::to_int_type(text_[0]);
  }

  // Leaves in `raw_` a character that was cut in two.
  void Convert() {
    text_.resize(2 * raw_.size());
    char* in = raw_.data();
    char* out = text_.data();
    size_t in_left = raw_.size();
    size_t out_left = text_.size();
    while (iconv(converter_, &in, &in_left, &out, &out_left) == SIZE_MAX && errno == EILSEQ) {
      in += unit_bytes_;
      in_left -= unit_bytes_;
    }
    raw_.erase(0, raw_.size() - in_left);
    text_.resize(std::remove(text_.data(), out, '\0') - text_.data());
  }

  iconv_t converter_;
  size_t unit_bytes_;
  std::string raw_;
  std::string text_;
  ReadPiece read_;
};

// Feeds the texts within each list named "outputs". The parser calls the functions in lower case.
class CellOutputs {
 public:
  explicit CellOutputs(LogClassifier& classifier) : classifier_(classifier) {}

  // After damage: whether `name` is the key of a text, which is then taken for an output's.
  bool ResumeAt(const std::string& name) {
    depth_ = 1;
    return key(name) && InText();
  }

  // Whether the parser has stopped at a NaN or an Infinity, which Python writes and JSON lacks.
  bool at_non_finite() const { return at_non_finite_; }

  bool key(const std::string& name) {
    key_ = name;
    in_list_ = false;
    return true;
  }
  bool string(const std::string& text) {
    if (!InText()) return true;
    Feed(text);
    if (key_ == "ename") return Feed(": ");
    return (in_list_ && key_ != "traceback") || Feed("\n");  // A text's lines have their own ends.
  }
  bool start_array(size_t /*size*/) {
    if (depth_ > 0 || key_ == "outputs") ++depth_;
    return in_list_ = true;
  }
  bool end_array() {
    key_.clear();
    if (depth_ == 0) return true;
    --depth_;
    return Feed("\n");
  }
  // A file that was cut short may end in the very line that matters.
  bool parse_error(size_t /*at*/, std::string_view token, const std::exception& /*error*/) {
    at_non_finite_ = absl::EndsWith(token, "N") || absl::EndsWith(token, "I");
    if (InText()) Feed(absl::StrReplaceAll(absl::StripPrefix(token, "\""), {{"\\n", "\n"}}));
    Feed("\n");
    return false;
  }

  static bool start_object(size_t /*size*/) { return true; }
  static bool end_object() { return true; }
  static bool null() { return true; }
  static bool boolean(bool /*value*/) { return true; }
  static bool number_integer(int64_t /*value*/) { return true; }
  static bool number_unsigned(uint64_t /*value*/) { return true; }
  static bool number_float(double /*value*/, const std::string& /*text*/) { return true; }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return true; }

 private:
  bool InText() const {
    return depth_ > 0 && (key_ == "text" || key_ == "text/plain" || key_ == "traceback" ||
                          key_ == "ename" || key_ == "evalue");
  }
  bool Feed(std::string_view text) {
    classifier_.Feed(LogClassifier::kStdout, text);
    return true;
  }

  LogClassifier& classifier_;
  std::string key_;
  bool in_list_ = false;
  bool at_non_finite_ = false;
  size_t depth_ = 0;  // Of lists, from "outputs" inwards.
};

}  // namespace

absl::Status FeedSavedLog(ReadPiece read, LogClassifier& classifier) {
  static const LazyRE2 kNotebook = {
      R"(^[\x80-\xff]{0,3}\s*\{\s*"(cells"\s*:\s*\[|nbformat|metadata"\s*:\s*\{))", RE2::Latin1};
  std::string head;
  for (std::string_view piece; head.size() < kHeadBytes && !(piece = read()).empty();) {
    head += piece;
  }
  const bool utf16 = absl::StartsWith(head, "\xff\xfe") || absl::StartsWith(head, "\xfe\xff");
  const bool notebook = RE2::PartialMatch(
      absl::StrReplaceAll(head.substr(0, kHeadBytes), {{std::string_view("\0", 1), ""}}),
      *kNotebook);
  if (!utf16 && !notebook) {
    classifier.Feed(LogClassifier::kStdout, absl::StripPrefix(head, "\xef\xbb\xbf"));
    for (std::string_view piece; !(piece = read()).empty();) {
      classifier.Feed(LogClassifier::kStdout, piece);
    }
    return absl::OkStatus();
  }

  iconv_t converter = iconv_open("UTF-8", utf16 ? "UTF-16" : "UTF-8");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return absl::UnimplementedError("this system's iconv lacks UTF-16. Save the log as UTF-8");
  }
  const absl::Cleanup close = [converter] { iconv_close(converter); };
  Utf8Buffer buffer(converter, utf16 ? 2 : 1, std::move(head), read);
  std::istream text(&buffer);
  CellOutputs outputs(classifier);
  const auto parse = [&] {
    return nlohmann::json::sax_parse(text, &outputs, nlohmann::json::input_format_t::json,
                                     /*strict=*/false);
  };
  if (notebook && !parse()) {
    const bool damaged = !outputs.at_non_finite() || text.peek() == EOF;
    // The error may be in a later output.
    for (std::string name; std::getline(text, name, '"');) {
      if (outputs.ResumeAt(name) && text.get() == ':') parse();
    }
    return damaged ? absl::DataLossError("it is damaged or cut short") : absl::OkStatus();
  }
  char piece[4096];
  while (const std::streamsize size = buffer.sgetn(piece, sizeof piece)) {
    classifier.Feed(LogClassifier::kStdout, std::string_view(piece, size));
  }
  return absl::OkStatus();
}

}  // namespace relight
