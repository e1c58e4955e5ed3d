// Serves Python's relight.load: the JSON of `inspect`, then pieces of entries, each after a line
// "ENTRY OFFSET LENGTH". An alias has none.
#include <iostream>
#include <optional>
#include <utility>
#include <vector>

#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "cli/checkpoints/commands.h"
#include "cli/checkpoints/inspection.h"
#include "cli/checkpoints/target.h"

namespace relight {
namespace {

absl::StatusOr<std::vector<Reader>> OpenVerified(const Target& target, const Candidate& candidate) {
  std::vector<Reader> readers;
  ASSIGN_OR_RETURN(Reader reader,
                   Reader::Open(RealFileSystem(), candidate.manifest_path, candidate.tensor_path));
  ASSIGN_OR_RETURN(std::optional<Reader> frozen, OpenFrozenOf(target, candidate, reader.state()));
  readers.push_back(std::move(reader));
  if (frozen) readers.push_back(*std::move(frozen));
  for (Reader& one : readers) RETURN_IF_ERROR(one.Verify());
  return readers;
}

absl::Status Print(std::vector<Reader>& readers) {
  Inspection inspection;
  inspection.path = readers[0].path();
  inspection.manifest = readers[0].manifest();
  for (const Reader& reader : readers) {
    for (const pb::Entry& entry : reader.state().entries()) {
      inspection.rows.push_back({entry, &reader != readers.data(), {}});
    }
    inspection.bytes += StoredBytes(reader.state());
  }
  PrintJson(inspection, std::cout);

  int first = 0;
  for (Reader& reader : readers) {
    std::vector<int> holders;
    for (int i = 0; i < reader.state().entries_size(); ++i) {
      if (reader.state().entries(i).alias_of().empty()) holders.push_back(i);
    }
    RETURN_IF_ERROR(reader.ReadAll(holders, [&](int entry, uint64_t at, std::string_view bytes) {
      std::cout << first + entry << ' ' << at << ' ' << bytes.size() << '\n' << bytes;
      return absl::OkStatus();
    }));
    first += reader.state().entries_size();
  }
  return absl::OkStatus();
}

}  // namespace

int Dump(const std::string& path) {
  const auto target = FindTarget(path);
  if (!target.ok()) return Complain(target.status());
  absl::Status problem;
  for (const Candidate& candidate : target->candidates) {
    if (!problem.ok()) Say("passed over: ", problem.message());
    auto readers = OpenVerified(*target, candidate);
    problem = readers.ok() ? Print(*readers) : readers.status();
    if (readers.ok()) break;
  }
  return problem.ok() ? 0 : Complain(problem);
}

}  // namespace relight
