// What the journal says of the commands that had the run directory before this one.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "proto/journal/journal.pb.h"

namespace relight {

// An injection's kind, its step, and the rank that it names or -1.
using InjectionKey = std::tuple<std::string, int64_t, int>;

template <typename Injection>
InjectionKey KeyOf(const Injection& injection) {
  return {injection.kind(), injection.step(), injection.has_rank() ? injection.rank() : -1};
}

struct EarlierCommands {
  static EarlierCommands Read(const std::string& dir);
  // The files that say what was carried out, for a message.
  std::string Sources(const std::string& dir) const;

  std::optional<pb::Event::Started> last;  // That was not refused.
  std::optional<pb::StateId> saved;
  bool ended_well = false;  // With exit 0, and nothing was saved since.
  bool vanished = false;    // The last one was killed, or lost its machine with no sign of that.
  std::multiset<InjectionKey> fired_injections;

  // What the last one had carried out when it was stopped or killed.
  bool fresh = false;
  std::optional<int64_t> resume_step;
  std::string mirrors_record;  // Its path, if it knows more than this machine's journal.

  // The job of several machines that it was killed in the middle of.
  std::optional<uint64_t> interrupted_job;
};

}  // namespace relight
