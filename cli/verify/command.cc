#include "cli/command.h"

#include <iostream>
#include <map>
#include <memory>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/reading/target.h"
#include "checkpoint/store/parts.h"
#include "cli/checkpoints/messages.h"

namespace relight {
namespace {

// On damage, reads once more, entry by entry, to name all that are hit.
absl::Status VerifyEntries(Reader& reader) {
  absl::Status first = reader.Verify();
  if (!absl::IsDataLoss(first)) return first;
  constexpr int kMostNamed = 20;
  std::string message(first.message());
  int damaged = 0;
  for (int entry = 0; entry < reader.state().entries_size(); ++entry) {
    const absl::Status read =
        reader.ReadAll({entry}, [](int, uint64_t, std::string_view) { return absl::OkStatus(); });
    if (!read.ok() && read != first && ++damaged <= kMostNamed) {
      absl::StrAppend(&message, "\n", read.message());
    }
  }
  if (damaged > kMostNamed) absl::StrAppend(&message, "\nand ", damaged - kMostNamed, " more");
  return absl::DataLossError(message);
}

// Gives a summary. `frozen_sets` holds the verdicts on those that were read already.
absl::StatusOr<std::string> VerifyOne(const Target& target, const Candidate& candidate,
                                      std::map<std::string, absl::Status>& frozen_sets) {
  ASSIGN_OR_RETURN(Reader reader,
                   Reader::Open(RealFileSystem(), candidate.manifest_path, candidate.tensor_path));
  int entries = 0;
  uint64_t bytes = 0;
  const auto verify = [&](Reader& part) -> absl::Status {
    RETURN_IF_ERROR(VerifyEntries(part));
    entries += part.state().entries_size();
    bytes += StoredBytes(part.state());
    ASSIGN_OR_RETURN(std::vector<Reader> sets, OpenFrozenOf(target, candidate, part.state()));
    for (Reader& frozen : sets) {
      const auto [verdict, is_new] = frozen_sets.try_emplace(frozen.path());
      if (is_new) verdict->second = VerifyEntries(frozen);
      if (!verdict->second.ok()) return WithContext(candidate.path, verdict->second);
      entries += frozen.state().entries_size();
      bytes += StoredBytes(frozen.state());
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(verify(reader));
  const int ranks = reader.state().ranks();
  for (int rank = 1; rank < ranks; ++rank) {
    ASSIGN_OR_RETURN(OpenedPart part,
                     OpenPart(RealFileSystem(), candidate.path, reader.manifest(), rank));
    RETURN_IF_ERROR(verify(part.reader));
  }
  return absl::StrCat("step ", candidate.id.step(),
                      ranks > 1 ? absl::StrCat(", ", ranks, " ranks") : "", ", ", entries,
                      entries == 1 ? " entry, " : " entries, ", FormatBytes(bytes));
}

int Verify(const std::string& path) {
  const auto target = FindTarget(path);
  if (!target.ok()) return Complain(target.status());
  int exit_code = 0;
  std::map<std::string, absl::Status> frozen_sets;
  for (const Candidate& candidate : target->candidates) {
    const auto summary = VerifyOne(*target, candidate, frozen_sets);
    if (!summary.ok() && target->is_run &&
        absl::IsNotFound(RealFileSystem().Stat(candidate.path).status())) {
      continue;  // The run is live, and has pruned it meanwhile.
    }
    std::cout << (summary.ok() ? "ok      " : "FAILED  ") << Printable(candidate.path)
              << (summary.ok() ? ": " + *summary : "") << '\n'
              << std::flush;
    if (!summary.ok()) exit_code = Complain(summary.status());
  }
  return exit_code;
}

const Command kVerify(60, [](CLI::App& app, int& exit_code) {
  auto path = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("verify", "Check every byte of checkpoints");
  command->footer("Example: relight verify runs/gpt");
  command->add_option("PATH", *path, kPathHelp)->required();
  command->callback([path, &exit_code] { exit_code = Flushed(Verify(*path)); });
});

}  // namespace
}  // namespace relight
