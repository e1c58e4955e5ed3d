#include "recovery/journal/privacy.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "recovery/journal/journal.h"

namespace relight {
namespace {

namespace fs = std::filesystem;

// Less than this of a text turns up in others by chance.
constexpr size_t kShortestWord = 4;
constexpr size_t kStretchBytes = 8;

std::vector<fs::path> Entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->is_symlink(error)) entries.push_back(entry->path());
  }
  return entries;
}

void MakePrivate(const fs::path& file) {
  std::error_code ignored;  // Drive and its like have no modes.
  fs::permissions(file, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                  ignored);
}

std::vector<std::string_view> WordsOf(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = ++end) {
    while (end < text.size() && (absl::ascii_isalnum(text[end]) || !absl::ascii_isascii(text[end])))
      ++end;
    if (end > begin) words.push_back(text.substr(begin, end - begin));
  }
  return words;
}

}  // namespace

void MakeRecordsPrivate(const std::string& run_dir) {
  const fs::path dir = run_dir;
  MakePrivate(dir / kJournalName);
  for (const fs::path& log : Entries(dir / "logs")) {
    if (absl::StartsWith(log.filename().string(), "attempt-")) MakePrivate(log);
  }
  for (const char* folder : {kMachinesFolder, "set-aside"}) {
    for (const fs::path& other : Entries(dir / folder)) MakeRecordsPrivate(other);
  }
}

void Redactor::Add(const pb::Event::Started& command) {
  for (int i = 0; i < command.command_size(); ++i) {
    const std::string& word = command.command(i);
    // The first is a program's name, unless a variable or a whole line was given in its place.
    if (i > 0 || word.find_first_of("= ") != std::string::npos) AddText(word);
  }
  AddText(command.options().resume_args());
  AddText(command.options().on_event());
}

void Redactor::AddText(std::string_view text) {
  for (const std::string_view word : WordsOf(text)) {
    if (word.size() >= kShortestWord) words_.emplace(word);
  }
  for (size_t at = 0; at + kStretchBytes <= text.size(); ++at) {
    stretches_.emplace(text.substr(at, kStretchBytes));
  }
}

std::string Redactor::Redact(std::string_view text) const {
  std::vector<bool> hidden(text.size());
  for (size_t at = 0; at + kStretchBytes <= text.size(); ++at) {
    if (stretches_.count(std::string(text.substr(at, kStretchBytes))) == 0) continue;
    std::fill_n(hidden.begin() + at, kStretchBytes, true);
  }
  // A word goes whole, so that no character is cut in two.
  for (const std::string_view word : WordsOf(text)) {
    const auto begin = hidden.begin() + (word.data() - text.data());
    const auto end = begin + word.size();
    if (words_.count(std::string(word)) > 0 || std::find(begin, end, true) != end) {
      std::fill(begin, end, true);
    }
  }
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!hidden[at]) {
      shown += text[at];
    } else if (at == 0 || !hidden[at - 1]) {
      shown += "***";
    }
  }
  return shown;
}

}  // namespace relight
