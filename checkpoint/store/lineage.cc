#include "checkpoint/store/lineage.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace relight {
namespace {

auto Rank(const pb::StateId& id) { return std::make_tuple(id.lineage(), id.step(), id.revision()); }

}  // namespace

const pb::Fork* AbandonedBy(const pb::History& history, const pb::StateId& id) {
  for (const pb::Fork& fork : history.forks()) {
    if (fork.lineage() > id.lineage() && fork.step() < id.step()) return &fork;
  }
  return nullptr;
}

bool IsAbandoned(const pb::History& history, const pb::StateId& id) {
  return AbandonedBy(history, id) != nullptr;
}

bool Newer(const pb::StateId& a, const pb::StateId& b) { return Rank(a) > Rank(b); }

bool SameState(const pb::StateId& a, const pb::StateId& b) { return Rank(a) == Rank(b); }

uint32_t CurrentLineage(const pb::History& history) {
  uint32_t lineage = 0;
  for (const pb::Fork& fork : history.forks()) lineage = std::max(lineage, fork.lineage());
  return lineage;
}

std::set<int64_t> SkippedSteps(const pb::History& history) {
  std::set<int64_t> steps;
  for (const pb::Fork& fork : history.forks()) {
    steps.insert(fork.skipped_steps().begin(), fork.skipped_steps().end());
  }
  return steps;
}

bool Replaces(const pb::History& history, const std::string& run_id) {
  const auto& replaced = history.replaced_run_ids();
  return std::find(replaced.begin(), replaced.end(), run_id) != replaced.end();
}

void MergeHistory(const pb::History& other, pb::History& history) {
  if (history.run_id().empty()) history.set_run_id(other.run_id());

  std::map<uint32_t, pb::Fork> forks;
  for (const auto* known : {&history.forks(), &other.forks()}) {
    for (const pb::Fork& fork : *known) {
      pb::Fork& standing = forks.try_emplace(fork.lineage(), fork).first->second;
      if (fork.step() < standing.step()) standing = fork;
    }
  }
  history.clear_forks();
  for (auto& [lineage, fork] : forks) *history.add_forks() = std::move(fork);

  std::set<std::string> replaced(other.replaced_run_ids().begin(), other.replaced_run_ids().end());
  replaced.insert(history.replaced_run_ids().begin(), history.replaced_run_ids().end());
  history.mutable_replaced_run_ids()->Assign(replaced.begin(), replaced.end());
}

}  // namespace relight
