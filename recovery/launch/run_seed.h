// The seed that Python's supervise() gives the global generators.
//
// A launch needs it before the program has named its run directory, so the first gets a guess. The
// seed that counts is in the saved state: a worker that finds another there says so, and starts
// again. Two notes make the guess a good one: RUN_DIR/seed, and the directory that each command
// line used last, in the user's cache.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace relight {

// Any call but the constructor may block on a file. One thread at a time.
class RunSeed {
 public:
  // A new run gets `given`, or else a random seed.
  RunSeed(const std::vector<std::string>& command, const std::string& working_dir,
          std::optional<uint32_t> given);

  // `dir` is empty if it is not known yet.
  uint32_t ForLaunch(const std::string& dir, bool fresh);
  // For the run in `dir`, unless its saved state says otherwise.
  uint32_t ForDirectory(const std::string& dir, bool fresh) const;
  // The workers have settled on `seed`.
  void Adopt(uint32_t seed, const std::string& dir);
  // For a run that no command will continue.
  static void Forget(const std::string& dir);

 private:
  void NoteLastDir(const std::string& dir) const;

  const uint32_t for_new_run_;
  std::string last_dir_note_;  // Its path. Empty if none is needed, or there is no cache.
  bool makes_new_runs_ = false;
  std::optional<uint32_t> guessed_;
  std::optional<uint32_t> adopted_;
};

}  // namespace relight
