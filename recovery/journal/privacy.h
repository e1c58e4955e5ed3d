// A command's arguments and its hook may hold tokens. The journal and the logs need them, and are
// private. Whatever is handed on has them taken out.
#pragma once

#include <string>
#include <string_view>
#include <unordered_set>

#include "proto/journal/journal.pb.h"

namespace relight {

// Closes the journals and logs in a run directory to other users, as earlier releases did not.
void MakeRecordsPrivate(const std::string& run_dir);

// Hides what a text repeats of some commands. Any word may be the secret one, and a program may
// print only a part of it. Not thread-safe.
class Redactor {
 public:
  void Add(const pb::Event::Started& command);
  std::string Redact(std::string_view text) const;

 private:
  void AddText(std::string_view text);

  std::unordered_set<std::string> words_;
  std::unordered_set<std::string> stretches_;
};

}  // namespace relight
