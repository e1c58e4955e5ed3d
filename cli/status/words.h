// The phrases that the messages, the status and the report share. Text from the journal is left as
// it is: whoever shows a phrase escapes it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/message.h"
#include "cli/status/run_status.h"

namespace relight {

std::string SpeedWords(double steps_per_second);                // "41.2 steps/s", "3.1 s/step"
std::string Counted(int64_t count, std::string_view singular);  // "2 faults"
std::string PercentWords(double percent);                       // "0.6%", "under 0.1%"
std::string TierName(pb::Tier tier);                            // "host"

// The start of a long text, cut between characters.
std::string Clipped(std::string_view text, size_t most_bytes);

std::string StateWords(const RunStatus& status);       // "gave up, exit code 70: ..."
std::string FaultWords(const FaultRecord& record);     // "crash (injected) on rank 1 at step 7"
std::string RecoveryWords(const FaultRecord& record);  // "resumed at step 5 from ...", or empty
std::string KindsWords(const RunStatus& status);       // "2 crash, 1 hang"
std::string LossWords(const Timeline& timeline);       // "12 steps (1.5 s)", "none"

}  // namespace relight
