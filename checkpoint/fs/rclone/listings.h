// What the folders at addresses hold. Each call of rclone takes a process and some round trips, so
// answers are kept for a few seconds.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"

namespace relight {

// Addresses have no slash at their end. Thread-safe.
class Listings {
 public:
  absl::StatusOr<FileInfo> Stat(const std::string& address);
  // A bucket cannot tell a missing folder from an empty one, so that may be either.
  absl::StatusOr<std::vector<std::string>> List(const std::string& dir);
  // As Stat, for what should be a file.
  absl::StatusOr<FileInfo> StatInFolder(const std::string& address);

  // The bytes of a small file, which last until a listing shows another size or time.
  std::optional<std::string> Bytes(const std::string& address);
  void KeepBytes(const std::string& address, std::string bytes);

  // A bucket has no empty folders, so only this process knows of it until it gets a file.
  void NoteMade(const std::string& dir);
  void NoteRemoved(const std::string& address);
  // The store is asked again, after a write that may or may not have arrived.
  void NoteChanged(const std::string& file);

  // Callers ask several times in a row, and should wait for a store that is down only once. So its
  // error is repeated for as long as the call that `began` took.
  void NoteDown(const std::string& address, absl::Time began, const absl::Status& why);
  absl::Status CheckNotDown(const std::string& address);

 private:
  struct Entry {
    FileInfo info;
    std::string time;
    std::optional<std::string> bytes;
  };
  struct Listing {
    absl::Time good_until = absl::InfinitePast();
    std::map<std::string, Entry> entries;
  };
  struct Failure {
    absl::Time until;
    absl::Status status;
  };

  absl::StatusOr<Listing*> Get(const std::string& dir);
  absl::StatusOr<FileInfo> Find(const std::string& address);
  absl::Status Fetch(const std::string& dir, bool with_all_below);
  absl::StatusOr<std::string> Ask(const std::string& dir, bool with_all_below);
  bool HasListedAbove(const std::string& address) const;
  Entry* Known(const std::string& address);

  std::mutex mutex_;
  std::map<std::string, Listing> listings_;
  std::set<std::string> made_;
  std::mutex failures_mutex_;
  std::map<std::string, Failure> failures_;  // By TopOf.
};

}  // namespace relight
