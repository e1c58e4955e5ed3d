#include "recovery/launch/run_seed.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checkpoint/directory/run_lock.h"

namespace relight {
namespace {

namespace fs = std::filesystem;

constexpr int kMostNotes = 1000;

std::string NotePathFor(const std::vector<std::string>& command, const std::string& working_dir) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache == nullptr && home == nullptr) return "";
  // The first word is left out: one program goes by many paths.
  const std::string words = absl::StrJoin(command.begin() + 1, command.end(), "\n");
  const auto digits = static_cast<uint32_t>(absl::ComputeCrc32c(working_dir + "\n" + words));
  return absl::StrCat(cache != nullptr ? cache : absl::StrCat(home, "/.cache"),
                      "/relight/last-run/", absl::Hex(digits, absl::kZeroPad8));
}

std::optional<uint32_t> SeedIn(const std::string& dir) {
  uint32_t seed = 0;
  if (dir.empty() || !(std::ifstream(dir + "/seed") >> seed)) return std::nullopt;
  return seed;
}

}  // namespace

RunSeed::RunSeed(const std::vector<std::string>& command, const std::string& working_dir,
                 std::optional<uint32_t> given)
    : for_new_run_(given.value_or(std::random_device()() >> 1)),
      last_dir_note_(NotePathFor(command, working_dir)) {}

uint32_t RunSeed::ForLaunch(const std::string& dir, bool fresh) {
  if (!guessed_) {
    std::string likely = dir;
    if (!dir.empty()) last_dir_note_.clear();
    if (std::ifstream note(last_dir_note_); std::getline(note, likely)) {
      makes_new_runs_ = likely.empty();
      // The same command, started beside one that is running, is another run.
      if (!likely.empty() && RunLock::Holder(RealFileSystem(), likely)) likely.clear();
    } else {
      likely = dir;
    }
    guessed_ = ForDirectory(likely, fresh);
  }
  return adopted_.value_or(*guessed_);
}

uint32_t RunSeed::ForDirectory(const std::string& dir, bool fresh) const {
  if (adopted_) return *adopted_;
  return fresh ? for_new_run_ : SeedIn(dir).value_or(for_new_run_);
}

void RunSeed::Adopt(uint32_t seed, const std::string& dir) {
  if (std::exchange(adopted_, seed) == seed) return;
  if (SeedIn(dir) != seed) std::ofstream(dir + "/seed") << seed << '\n';
  // A command that begins a new run each time, as in a dated directory, is best left unguessed.
  const bool is_such = seed == for_new_run_ && (makes_new_runs_ || guessed_ != seed);
  NoteLastDir(is_such ? "" : dir);
}

void RunSeed::Forget(const std::string& dir) {
  std::error_code ignored;
  fs::remove(dir + "/seed", ignored);
}

void RunSeed::NoteLastDir(const std::string& dir) const {
  if (last_dir_note_.empty()) return;
  const fs::path notes = fs::path(last_dir_note_).parent_path();
  std::error_code ignored;  // A lost note costs one more start.
  if (std::distance(fs::directory_iterator(notes, ignored), {}) > kMostNotes) {
    fs::remove_all(notes, ignored);
  }
  fs::create_directories(notes, ignored);
  std::ofstream(last_dir_note_) << dir << '\n';
}

}  // namespace relight
