#include "checkpoint/fs/rclone/objects.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/address.h"
#include "base/status_macros.h"
#include "checkpoint/fs/posix_files.h"
#include "checkpoint/fs/rclone/call.h"
#include "checkpoint/fs/write_guard.h"

namespace relight {
namespace {

constexpr uint64_t kSmallBytes = 4 << 20;     // Such a file is moved in one piece.
constexpr uint64_t kOverlapBytes = 64 << 10;  // Aligned reads go back over the last one's end.
constexpr uint64_t kSkippedBytes = 16 << 20;  // Reading past this much beats another request.

// For a download that fell short. rclone succeeds with no output for a file that is gone.
absl::Status WhyItEnded(Listings& listings, const std::string& address, const absl::Status& call) {
  if (!absl::IsNotFound(call)) RETURN_IF_ERROR(call);
  listings.NoteChanged(address);
  RETURN_IF_ERROR(listings.StatInFolder(address).status());
  return absl::UnavailableError("the download of " + address + " ended early");
}

// Not valid if it cannot be made.
UniqueFd FileHolding(std::string_view bytes) {
  UniqueFd file(memfd_create("rclone-input", MFD_CLOEXEC));
  const ssize_t written = pwrite(file.get(), bytes.data(), bytes.size(), 0);
  return written == static_cast<ssize_t>(bytes.size()) ? std::move(file) : UniqueFd();
}

// Waits for a download of small files. One that is refused says nothing about the others.
absl::StatusOr<std::string> AwaitSmall(Listings& listings, const std::string& address,
                                       RcloneCall& call, size_t files, uint64_t bytes) {
  constexpr uint64_t kLeastBytesInASecond = 20'000;
  const absl::Duration limit = kAnswerLimit + absl::Seconds(std::min<uint64_t>(
                                                  files / 2 + bytes / kLeastBytesInASecond, 280));
  const absl::Time began = absl::Now();
  absl::StatusOr<std::string> output = call.Finish(limit);
  if (!output.ok() && absl::Now() - began >= limit)
    listings.NoteDown(address, began, output.status());
  return output;
}

// Its size may have changed since the listing, if it is a record that gets replaced.
absl::StatusOr<std::string> FetchWhole(Listings& listings, const std::string& address,
                                       uint64_t listed_bytes) {
  if (listed_bytes == 0) return "";
  if (std::optional<std::string> kept = listings.Bytes(address)) return *std::move(kept);
  RETURN_IF_ERROR(listings.CheckNotDown(address));
  ASSIGN_OR_RETURN(const auto call, RcloneCall::Start("read", address, {"cat"}));
  absl::StatusOr<std::string> bytes = AwaitSmall(listings, address, *call, 1, listed_bytes);
  if (!bytes.ok() || bytes->empty()) return WhyItEnded(listings, address, bytes.status());
  listings.KeepBytes(address, *bytes);
  return bytes;
}

class Download final : public ReadableFile {
 public:
  Download(Listings& listings, std::string address, uint64_t size)
      : listings_(listings), address_(std::move(address)), size_(size) {}
  Download(Listings& listings, std::string address, std::string whole)
      : Download(listings, std::move(address), whole.size()) {
    recent_ = std::move(whole);
    position_ = size_;
  }

  uint64_t size() const override { return size_; }

  absl::Status Read(uint64_t offset, absl::Span<char> into) override {
    if (offset > size_ || into.size() > size_ - offset) {
      return absl::DataLossError(absl::StrCat(address_, " ends before byte ", size_));
    }
    if (offset < position_ && position_ - offset <= recent_.size()) {
      const size_t had =
          recent_.copy(into.data(), into.size(), recent_.size() - (position_ - offset));
      into.remove_prefix(had);
      offset += had;
    }
    if (into.empty()) return absl::OkStatus();
    const bool goes_on = call_ && offset >= position_ && offset - position_ <= kSkippedBytes;
    // The store may have dropped a stream that lay idle.
    if (goes_on && Stream(offset, into).ok()) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        call_, RcloneCall::Start("read", address_, {"cat", absl::StrCat("--offset=", offset)}));
    position_ = offset;
    return Stream(offset, into);
  }

 private:
  absl::Status Stream(uint64_t offset, absl::Span<char> into) {
    recent_.clear();
    std::string skipped(offset - position_, '\0');
    for (const absl::Span<char> piece : {absl::MakeSpan(skipped), into}) {
      if (call_->Read(piece).value_or(0) == piece.size()) continue;
      return WhyItEnded(listings_, address_, std::exchange(call_, nullptr)->Finish().status());
    }
    position_ = offset + into.size();
    recent_.assign(into.end() - std::min<size_t>(into.size(), kOverlapBytes), into.end());
    return absl::OkStatus();
  }

  Listings& listings_;
  std::string address_;
  uint64_t size_;
  std::unique_ptr<RcloneCall> call_;
  uint64_t position_ = 0;
  std::string recent_;  // What lies just before `position_`.
};

class Upload final : public WritableFile {
 public:
  Upload(Listings& listings, std::string address, uint64_t expected_bytes)
      : listings_(listings), address_(std::move(address)), expected_bytes_(expected_bytes) {}

  absl::Status Append(std::string_view bytes) override {
    if (call_) return call_->Write(bytes);
    if (held_.size() + bytes.size() <= kSmallBytes) {
      held_ += bytes;
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(call_, Start({}));
    RETURN_IF_ERROR(call_->Write(std::exchange(held_, "")));
    return call_->Write(bytes);
  }

  absl::Status SyncAndClose() override {
    if (!call_) {
      // From a stream, rclone would store half a record if this process were killed.
      const UniqueFd whole = FileHolding(held_);
      if (!whole.valid()) return ErrnoError("write", address_);
      ASSIGN_OR_RETURN(call_, Start(whole));
    }
    const absl::Status sent = call_->Finish().status();
    listings_.NoteChanged(address_);
    return sent.ok() ? sent : absl::UnavailableError(sent.message());
  }

 private:
  // rclone compares checksums only if it is not told the size. S3 takes at most 10,000 parts.
  absl::StatusOr<std::unique_ptr<RcloneCall>> Start(const UniqueFd& input) const {
    RETURN_IF_ERROR(WriteGuard::CheckAll());
    const uint64_t part_mib = std::max<uint64_t>(8, (expected_bytes_ >> 20) / 9000 + 1);
    return RcloneCall::Start("write", address_,
                             {"rcat", absl::StrCat("--s3-chunk-size=", part_mib, "M"),
                              absl::StrCat("--streaming-upload-cutoff=", kSmallBytes + 1, "B")},
                             input);
  }

  Listings& listings_;
  std::string address_;
  uint64_t expected_bytes_;
  std::string held_;
  std::unique_ptr<RcloneCall> call_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ReadableFile>> OpenObject(Listings& listings,
                                                         const std::string& address) {
  ASSIGN_OR_RETURN(const FileInfo info, listings.StatInFolder(address));
  if (info.is_directory) return absl::DataLossError(address + " is not a regular file");
  if (info.size > kSmallBytes) return std::make_unique<Download>(listings, address, info.size);
  ASSIGN_OR_RETURN(std::string bytes, FetchWhole(listings, address, info.size));
  return std::make_unique<Download>(listings, address, std::move(bytes));
}

void FetchTogether(Listings& listings, const std::vector<std::string>& addresses) {
  std::map<std::string, uint64_t> sizes;
  for (const std::string& address : addresses) {
    const uint64_t size = listings.StatInFolder(address).value_or(FileInfo()).size;
    if (size > 0 && size <= kSmallBytes && !listings.Bytes(address)) sizes[address] = size;
  }
  if (sizes.size() < 2) return;
  std::string dir = sizes.begin()->first;
  while (!absl::StartsWith(sizes.rbegin()->first, dir)) dir.pop_back();
  dir.erase(dir.rfind('/') + 1);
  if (dir.empty() || !listings.CheckNotDown(dir).ok()) return;

  std::string names;
  uint64_t total = 0;
  for (const auto& [address, size] : sizes) {
    absl::StrAppend(&names, address.substr(dir.size()), "\n");
    total += size;
  }
  const UniqueFd input = FileHolding(names);
  std::error_code ignored;
  std::string folder = std::filesystem::temp_directory_path(ignored) / "relight-XXXXXX";
  if (!input.valid() || mkdtemp(folder.data()) == nullptr) return;
  if (const auto call = RcloneCall::Start(
          "read", dir, {"copy", "--files-from-raw=-", "--no-traverse", "--transfers=16"}, input,
          AsLocalPath(folder));
      call.ok()) {
    AwaitSmall(listings, dir, **call, sizes.size(), total).IgnoreError();
  }
  for (const auto& [address, size] : sizes) {
    std::ifstream file(absl::StrCat(folder, "/", address.substr(dir.size())), std::ios::binary);
    std::string bytes(std::istreambuf_iterator<char>(file), {});
    if (bytes.size() == size) listings.KeepBytes(address, std::move(bytes));
  }
  std::filesystem::remove_all(folder, ignored);
}

absl::StatusOr<std::unique_ptr<WritableFile>> CreateObject(Listings& listings,
                                                           const std::string& address,
                                                           uint64_t expected_bytes) {
  return std::make_unique<Upload>(listings, address, expected_bytes);
}

}  // namespace relight
