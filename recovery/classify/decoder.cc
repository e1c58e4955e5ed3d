#include "recovery/classify/decoder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"

namespace relight::classify {
namespace {

constexpr size_t kPieceBytes = 16 << 10;

}  // namespace

void Utf16Units::Append(uint32_t unit, std::string& out) {
  const uint32_t high = std::exchange(high_surrogate_, 0);
  uint32_t code = unit;
  if ((unit & 0xfc00) == 0xd800) {
    high_surrogate_ = unit;
    return;
  }
  if ((unit & 0xfc00) == 0xdc00) {
    code = high == 0 ? 0xfffd : 0x10000 + ((high & 0x3ff) << 10) + (unit & 0x3ff);
  }
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  int trailing = 1 + (code >= 0x800) + (code >= 0x10000);
  out += static_cast<char>((0xff80 >> trailing) | (code >> (6 * trailing)));
  while (trailing-- > 0) out += static_cast<char>(0x80 | ((code >> (6 * trailing)) & 0x3f));
}

void Decoder::Feed(std::string_view bytes, TextSink sink) {
  static constexpr std::pair<std::string_view, Encoding> kMarks[] = {
      {"\xef\xbb\xbf", Encoding::kBytes},
      {"\xff\xfe", Encoding::kUtf16Little},
      {"\xfe\xff", Encoding::kUtf16Big},
  };
  while (encoding_ == Encoding::kUnknown && !bytes.empty()) {
    head_ += bytes.front();
    bytes.remove_prefix(1);
    bool may_be_mark = false;
    for (const auto& [mark, encoding] : kMarks) {
      may_be_mark |= absl::StartsWith(mark, head_);
      if (mark == head_) encoding_ = encoding;
    }
    if (may_be_mark) continue;
    encoding_ = Encoding::kBytes;
    Decode(head_, sink);
  }
  for (size_t at = 0; at < bytes.size(); at += kPieceBytes) {
    Decode(bytes.substr(at, kPieceBytes), sink);
  }
}

void Decoder::Decode(std::string_view bytes, TextSink sink) {
  std::string text;
  if (encoding_ == Encoding::kBytes) {
    if (!absl::StrContains(bytes, '\0')) return sink(bytes);
    text = bytes;
  } else {
    text.reserve(bytes.size());
    for (const unsigned char byte : bytes) {
      if (first_half_ < 0) {
        first_half_ = byte;
        continue;
      }
      const int first = std::exchange(first_half_, -1);
      units_.Append(encoding_ == Encoding::kUtf16Big ? first << 8 | byte : byte << 8 | first, text);
    }
  }
  text.erase(std::remove(text.begin(), text.end(), '\0'), text.end());
  sink(text);
}

}  // namespace relight::classify
