// Which states count, and in what order. No I/O.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "proto/state.pb.h"

namespace relight {

// The first fork of a later lineage that is before this state's step, or null.
const pb::Fork* AbandonedBy(const pb::History& history, const pb::StateId& id);
// Whether a later lineage forked off before this state's step.
bool IsAbandoned(const pb::History& history, const pb::StateId& id);

// By lineage, then step, then revision.
bool Newer(const pb::StateId& a, const pb::StateId& b);
bool SameState(const pb::StateId& a, const pb::StateId& b);

// The lineage that new states belong to.
uint32_t CurrentLineage(const pb::History& history);

std::set<int64_t> SkippedSteps(const pb::History& history);

// Whether the run `run_id` was set aside for this one.
bool Replaces(const pb::History& history, const std::string& run_id);

// Adds what another record of the same run knows. Of two forks with one number, the earlier step
// stands.
void MergeHistory(const pb::History& other, pb::History& history);

}  // namespace relight
