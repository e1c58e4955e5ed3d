// Words that name no failure, but change what a signature near them means.
#pragma once

#include <string_view>

namespace relight::classify {

enum Cue {
  // These matter only beside another cue or a signature, so most lines are not searched for them.
  kHarmless,  // Nothing on the line counts.
  kHint,      // Nothing behind it on the line counts.
  kWarning,   // What follows on the line was survived.
  kInfo,      // Likewise, unless it is an exception that a logger passed on.
  kSerious,   // The line is a failure, whatever its log level.
  kUncaught,  // An exception that begins the line, as Python prints it.
  kRefused,   // A server's answer that will be the same next time.
  kBug,       // An exception that only a mistake in the code raises.
  kQualifierCount,

  kSource = kQualifierCount,  // The line is source code.
  kFrame,                     // The next line is source code.
  kTraceback,                 // Frames follow.
  kException,                 // An exception with its type.
  kRetry,                     // The program caught an error and goes on.
  kChain,                     // The next exception is a result of the last.
  kIgnored,                   // The next exception is one that Python ignored.
  kShared,                    // A frame in which "no space left" means shared memory.
  kLocalPipe,                 // A frame in which a lost connection is one to another process.
  kLocalWait,                 // A frame in which a timeout is that of a thread or a process.
  kMangled,  // The line passed through JSON, Markdown or a tool that spells out ESC.
  kOwnMessage,
  kCueCount,
};

// Anchored as signatures are.
std::string_view CuePattern(Cue cue);

// `line` without the timestamps, ranks, host names and quoting before it.
std::string_view WithoutPrefixes(std::string_view line);

struct Progress {
  std::string_view step;  // Empty if the line shows no training step.
  bool is_bar = false;    // Bars are also redrawn when nothing has advanced.
};
Progress ProgressIn(std::string_view line);

// Whether `line` says that training reached its end.
bool SaysFinished(std::string_view line);

}  // namespace relight::classify
