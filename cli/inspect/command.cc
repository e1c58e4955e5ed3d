#include "cli/command.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <set>

#include "CLI/CLI.hpp"
#include "base/message.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/reading/target.h"
#include "cli/checkpoints/inspection.h"
#include "cli/checkpoints/messages.h"

namespace relight {
namespace {

constexpr uint64_t kMostValues = 16;

struct Arguments {
  std::string path;
  bool json = false;
};

void AddRows(const pb::State& state, bool frozen, Inspection& inspection) {
  for (const pb::Entry& entry : state.entries()) inspection.rows.push_back({entry, frozen, {}});
  inspection.bytes += StoredBytes(state);
}

// Fills in the last rows, which are the reader's.
absl::Status ReadValues(Reader& reader, Inspection& inspection) {
  const auto& entries = reader.state().entries();
  const size_t first = inspection.rows.size() - entries.size();
  std::vector<int> small;
  for (int i = 0; i < entries.size(); ++i) {
    const bool few = ByteSize(entries[i]) <= kMostValues * DTypeSize(entries[i].dtype());
    if (few && entries[i].kind() != pb::Entry::BLOB) small.push_back(i);
  }
  return reader.ReadAll(small, [&](int entry, uint64_t, std::string_view bytes) {
    inspection.rows[first + entry].values = DecodeNumbers(entries[entry].dtype(), bytes);
    return absl::OkStatus();
  });
}

// Adds all that can be read, and gives the first error.
absl::Status ReadRows(const Target& target, const Candidate& candidate, Inspection& inspection) {
  const pb::State& state = inspection.manifest.state();
  AddRows(state, false, inspection);
  auto reader = Reader::Open(RealFileSystem(), inspection.manifest, candidate.tensor_path);
  absl::Status status = reader.ok() ? ReadValues(*reader, inspection) : reader.status();
  auto frozen = OpenFrozenOf(target, candidate, state);
  status.Update(frozen.status());
  for (size_t i = 0; frozen.ok() && i < frozen->size(); ++i) {
    AddRows((*frozen)[i].state(), true, inspection);
    status.Update(ReadValues((*frozen)[i], inspection));
  }
  return status;
}

// The newest that may be whole or, failing that, the newest.
const Candidate& Choose(const std::vector<Candidate>& candidates) {
  const auto chosen = std::find_if(candidates.begin(), candidates.end(),
                                   [](const Candidate& one) { return one.problem.ok(); });
  if (chosen == candidates.end()) return candidates.front();
  for (auto newer = candidates.begin(); newer != chosen; ++newer) {
    Say("passed over: ", newer->problem.message());
  }
  return *chosen;
}

int Inspect(const std::string& path, bool json) {
  const auto target = FindTarget(path);
  if (!target.ok()) return Complain(target.status());
  const Candidate& candidate = Choose(target->candidates);
  auto manifest = ReadManifest(RealFileSystem(), candidate.manifest_path);
  if (!manifest.ok()) return Complain(manifest.status());

  Inspection inspection;
  inspection.path = candidate.path;
  inspection.manifest = *std::move(manifest);
  if (target->is_run) {
    std::set<int64_t> steps;
    for (const Candidate& one : target->candidates) {
      if (one.problem.ok()) steps.insert(one.id.step());
    }
    inspection.steps.assign(steps.begin(), steps.end());
  }
  const absl::Status status = ReadRows(*target, candidate, inspection);
  (json ? PrintJson : PrintText)(inspection, std::cout);
  std::cout.flush();
  WarnIfLeftEarly(inspection.manifest.state());
  return status.ok() ? 0 : Complain(status);
}

const Command kInspect(70, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("inspect", "List what a checkpoint holds");
  command->footer("Example: relight inspect runs/gpt/checkpoints/step-000001200");
  command->add_option("PATH", arguments->path, kPathHelp)->required();
  command->add_flag("--json", arguments->json, "Print JSON");
  command->callback(
      [arguments, &exit_code] { exit_code = Flushed(Inspect(arguments->path, arguments->json)); });
});

}  // namespace
}  // namespace relight
