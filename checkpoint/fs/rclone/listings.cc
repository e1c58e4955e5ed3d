#include "checkpoint/fs/rclone/listings.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "checkpoint/fs/rclone/call.h"
#include "checkpoint/fs/rclone/features.h"

namespace relight {
namespace {

constexpr absl::Duration kGoodFor = absl::Seconds(10);
constexpr absl::Duration kListingLimit = absl::Minutes(5);

// The folder and the name in it. The top has no folder.
std::pair<std::string, std::string> Split(const std::string& address) {
  const size_t top = TopOf(address).size();
  if (address.size() <= top || address.substr(top) == "/") return {"", address};
  const size_t slash = address.rfind('/');
  if (slash == std::string::npos || slash < top)
    return {address.substr(0, top), address.substr(top)};
  const bool is_root = slash == top && !IsBucketAddress(address);  // As in "host:/runs".
  return {address.substr(0, is_root ? slash + 1 : slash), address.substr(slash + 1)};
}

std::string Below(const std::string& dir, std::string_view name) {
  const bool is_joined = dir.back() == '/' || (dir == TopOf(dir) && !IsBucketAddress(dir));
  return absl::StrCat(dir, is_joined ? "" : "/", name);
}

absl::Status Missing(const std::string& address) {
  return absl::NotFoundError(address + " does not exist");
}

FileInfo Directory() {
  FileInfo info;
  info.is_directory = true;
  return info;
}

// For a folder that is not found. A bucket whose name is mistyped must not pass for an empty one.
absl::Status CheckBucketExists(const std::string& dir) {
  ASSIGN_OR_RETURN(const RemoteFeatures features, FeaturesOf(dir));
  if (!features.has_buckets) return absl::OkStatus();
  std::string bucket = TopOf(dir);
  if (features.path_names_bucket)
    bucket = dir.substr(0, dir.find('/', dir.find_first_not_of('/', bucket.size())));
  absl::Status listed = CallRclone("list", bucket, {"lsf"}, kAnswerLimit).status();
  if (!absl::IsNotFound(listed)) return listed;
  return absl::UnavailableError("the bucket " + bucket + " does not exist. Create it first.");
}

}  // namespace

absl::StatusOr<FileInfo> Listings::Stat(const std::string& address) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (HasListedAbove(address)) return Find(address);
  // What lies above a mirror may be huge or forbidden. rclone lists a file as if it held itself.
  ASSIGN_OR_RETURN(const Listing* inside, Get(address));
  if (inside->entries.empty() && made_.count(address) == 0) return Missing(address);
  if (inside->entries.size() != 1 || inside->entries.count(Split(address).second) == 0) {
    return Directory();
  }
  listings_.erase(address);
  return Find(address);
}

absl::StatusOr<std::vector<std::string>> Listings::List(const std::string& dir) {
  const std::lock_guard<std::mutex> lock(mutex_);
  ASSIGN_OR_RETURN(const Listing* listing, Get(dir));
  std::vector<std::string> names;
  names.reserve(listing->entries.size());
  for (const auto& [name, entry] : listing->entries) names.push_back(name);
  return names;
}

absl::StatusOr<FileInfo> Listings::StatInFolder(const std::string& address) {
  const std::lock_guard<std::mutex> lock(mutex_);
  return Find(address);
}

std::optional<std::string> Listings::Bytes(const std::string& address) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const Entry* entry = Known(address);
  return entry != nullptr ? entry->bytes : std::nullopt;
}

void Listings::KeepBytes(const std::string& address, std::string bytes) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (Entry* entry = Known(address)) entry->bytes = std::move(bytes);
}

void Listings::NoteMade(const std::string& dir) {
  const std::lock_guard<std::mutex> lock(mutex_);
  made_.insert(dir);
  listings_[dir] = {absl::Now() + kGoodFor, {}};
  const auto [parent, name] = Split(dir);
  if (const auto above = listings_.find(parent); above != listings_.end()) {
    above->second.entries[name] = {Directory(), {}, {}};
  }
}

void Listings::NoteRemoved(const std::string& address) {
  const std::lock_guard<std::mutex> lock(mutex_);
  made_.erase(address);
  listings_.erase(address);
  const auto [parent, name] = Split(address);
  if (const auto above = listings_.find(parent); above != listings_.end()) {
    above->second.entries.erase(name);
  }
}

void Listings::NoteChanged(const std::string& file) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (Entry* entry = Known(file)) entry->bytes.reset();
  // A file brings its folders with it, so each listing above that lacks one is out of date too.
  for (std::string below = file; !below.empty(); below = Split(below).first) {
    const auto listing = listings_.find(Split(below).first);
    if (listing != listings_.end() && (below == file || Known(below) == nullptr))
      listing->second.good_until = absl::InfinitePast();
  }
}

void Listings::NoteDown(const std::string& address, absl::Time began, const absl::Status& why) {
  const std::lock_guard<std::mutex> lock(failures_mutex_);
  failures_[TopOf(address)] = {absl::Now() + (absl::Now() - began), why};
}

absl::Status Listings::CheckNotDown(const std::string& address) {
  const std::lock_guard<std::mutex> lock(failures_mutex_);
  const auto failure = failures_.find(TopOf(address));
  const bool is_down = failure != failures_.end() && absl::Now() < failure->second.until;
  return is_down ? failure->second.status : absl::OkStatus();
}

absl::StatusOr<Listings::Listing*> Listings::Get(const std::string& dir) {
  const auto is_good = [&] {
    const auto listing = listings_.find(dir);
    return listing != listings_.end() && absl::Now() < listing->second.good_until;
  };
  // Below the folder that was first asked for lie our own, which one call can list whole.
  const bool is_below = HasListedAbove(dir);
  if (!is_good() && is_below) {
    ASSIGN_OR_RETURN(const FileInfo info, Find(dir));
    if (!info.is_directory) return absl::FailedPreconditionError(dir + " is not a folder");
  }
  if (!is_good()) RETURN_IF_ERROR(Fetch(dir, is_below));
  return &listings_[dir];
}

absl::StatusOr<FileInfo> Listings::Find(const std::string& address) {
  const auto [parent, name] = Split(address);
  if (parent.empty()) return Directory();
  ASSIGN_OR_RETURN(const Listing* listing, Get(parent));
  const auto entry = listing->entries.find(name);
  if (entry == listing->entries.end()) return Missing(address);
  return entry->second.info;
}

absl::Status Listings::Fetch(const std::string& dir, bool with_all_below) {
  ASSIGN_OR_RETURN(const std::string lines, Ask(dir, with_all_below));
  std::map<std::string, Listing> found = {{dir, {}}};
  for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(';', 2));
    if (fields.size() < 3) continue;
    FileInfo info;
    info.is_directory = absl::ConsumeSuffix(&fields[2], "/");
    if (info.is_directory || !absl::SimpleAtoi(fields[0], &info.size)) info.size = 0;
    const std::string address = Below(dir, fields[2]);
    const auto [parent, name] = Split(address);
    Entry& entry = found[parent].entries[name] = {info, std::string(fields[1]), {}};
    Entry* before = Known(address);
    if (before != nullptr && before->info.size == info.size && before->time == entry.time)
      entry.bytes = std::exchange(before->bytes, std::nullopt);
    if (info.is_directory && with_all_below) found[address];
    made_.erase(parent);  // The store knows it now.
  }
  for (const std::string& made : made_) {
    const auto [parent, name] = Split(made);
    if (found.count(parent) > 0) found[parent].entries[name].info = Directory();
  }
  for (auto& [address, listing] : found) {
    listing.good_until = absl::Now() + kGoodFor;
    listings_[address] = std::move(listing);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Listings::Ask(const std::string& dir, bool with_all_below) {
  RETURN_IF_ERROR(CheckNotDown(dir));
  const absl::Time began = absl::Now();
  // Any time but the server's would take a request for each file.
  std::vector<std::string> words = {"lsf", "--format=stp", "--use-server-modtime"};
  if (with_all_below) words.insert(words.end(), {"--recursive", "--fast-list"});
  absl::StatusOr<std::string> lines =
      CallRclone("list", dir, words, with_all_below ? kListingLimit : kAnswerLimit);
  if (absl::IsNotFound(lines.status())) {
    const absl::Status exists = CheckBucketExists(dir);
    if (exists.ok()) return "";
    lines = exists;
  }
  if (!lines.ok()) NoteDown(dir, began, lines.status());
  return lines;
}

bool Listings::HasListedAbove(const std::string& address) const {
  for (std::string dir = Split(address).first; !dir.empty(); dir = Split(dir).first) {
    if (listings_.count(dir) > 0) return true;
  }
  return false;
}

Listings::Entry* Listings::Known(const std::string& address) {
  const auto [parent, name] = Split(address);
  const auto listing = listings_.find(parent);
  if (listing == listings_.end()) return nullptr;
  const auto entry = listing->second.entries.find(name);
  return entry != listing->second.entries.end() ? &entry->second : nullptr;
}

}  // namespace relight
