// Reads a journal that may be huge, or still growing.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/journal/journal.pb.h"

namespace relight {

// Each Read goes on where the last one stopped. Lines that are torn, damaged or of an unknown event
// are counted and passed over. Not thread-safe.
class JournalReader {
 public:
  using Visit = absl::FunctionRef<void(const pb::Event&)>;

  explicit JournalReader(const std::string& run_dir);

  // Before the first Read: leaves out all but the last `bytes`. Gives whether there was more.
  bool KeepToLast(int64_t bytes);

  // Leaves out metrics unparsed. They are most of a long journal.
  void SkipMetrics() { skips_metrics_ = true; }

  // A last line without its end waits for the next Read if `may_grow`. Gives kNotFound if there is
  // no journal.
  absl::Status Read(bool may_grow, Visit visit);

  // Whether what was read is gone from the file, as after --fresh.
  bool Replaced() const;

  const std::string& path() const { return path_; }
  int64_t events() const { return events_; }
  int64_t unreadable_lines() const { return unreadable_lines_; }

 private:
  void EndLine(Visit visit);

  std::string path_;
  std::string head_;  // The first bytes read. On a mount, inode numbers do not tell files apart.
  int64_t start_ = 0;
  int64_t offset_ = 0;
  bool mid_line_ = false;  // Where reading began.
  bool skips_metrics_ = false;
  std::string line_;
  int64_t events_ = 0;
  int64_t unreadable_lines_ = 0;
};

}  // namespace relight
