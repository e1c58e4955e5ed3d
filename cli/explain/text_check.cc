#include "cli/explain/text_check.h"

#include <initializer_list>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace relight {
namespace {

constexpr size_t kHeadBytes = 512;
constexpr size_t kSampleBytes = 4 << 20;
constexpr size_t kTarMagicAt = 257;

bool StartsWithAny(std::string_view head, std::initializer_list<std::string_view> starts) {
  return absl::c_any_of(starts, [&](auto start) { return absl::StartsWith(head, start); });
}

bool IsArchive(std::string_view head) {
  return StartsWithAny(
             head, {"PK\x03\x04", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd", "BZh91AY", "7z\xbc\xaf"}) ||
         (head.size() > kTarMagicAt && absl::StartsWith(head.substr(kTarMagicAt), "ustar") &&
          head[kTarMagicAt - 1] == '\0');
}

// Small ones of these are mostly text.
bool IsKnownBinary(std::string_view head) {
  return StartsWithAny(head, {"\177ELF", "%PDF-", "\x89PNG", "\x93NUMPY", "\x89HDF", "\x80\x02",
                              "\x80\x03", "\x80\x04", "\x80\x05"});
}

}  // namespace

bool TextCheck::Take(std::string_view piece) {
  if (bytes_ >= kSampleBytes) return Result(/*shows_failure=*/true).ok();
  head_ += piece.substr(0, kHeadBytes - head_.size());
  bytes_ += piece.size();
  for (const char byte : piece) {
    nuls_ += byte == '\0';
    controls_ += (byte >= 1 && byte <= 6) || (byte >= 0x10 && byte < ' ' && byte != '\x1b');
    ascii_ += absl::ascii_isprint(byte) || absl::ascii_isspace(byte);
  }
  return true;
}

absl::Status TextCheck::Result(bool shows_failure) const {
  if (IsArchive(head_)) return absl::UnknownError("it is an archive, not a log. Unpack it first");
  if (StartsWithAny(head_, {"\xff\xfe", "\xfe\xff"})) return absl::OkStatus();  // UTF-16.
  // Of random bytes 8% are such controls, and 39% ASCII. Of UTF-16 with no mark, half are ASCII.
  const bool binary = IsKnownBinary(head_) || controls_ * 100 > (bytes_ - nuls_) * 5;
  const bool doubtful = nuls_ + controls_ > 0 && ascii_ * 100 < bytes_ * 45;
  if (!binary && (!doubtful || shows_failure)) return absl::OkStatus();
  return absl::UnknownError("it is not text. Name a log or a notebook");
}

}  // namespace relight
