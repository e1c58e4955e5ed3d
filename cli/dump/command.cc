// Serves Python's relight.load. For each rank: the JSON of `inspect`, a JSON list of the names of
// its shards, pieces of entries, each after a line "ENTRY OFFSET LENGTH", and an empty line. An
// alias has no pieces.
#include "cli/command.h"

#include <iostream>
#include <memory>
#include <vector>

#include "CLI/CLI.hpp"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "cli/checkpoints/inspection.h"
#include "cli/checkpoints/target.h"
#include "cli/checkpoints/verified.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

absl::Status Print(RankReaders& readers) {
  Inspection inspection;
  inspection.path = readers[0].path();
  inspection.manifest = readers[0].manifest();
  nlohmann::json shards = nlohmann::json::array();
  for (const Reader& reader : readers) {
    for (const pb::Entry& entry : reader.state().entries()) {
      inspection.rows.push_back({entry, &reader != readers.data(), {}});
      if (IsShard(readers, entry)) shards.push_back(entry.name());
    }
    inspection.bytes += StoredBytes(reader.state());
  }
  PrintJson(inspection, std::cout);
  std::cout << shards << '\n';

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
  std::cout << '\n';
  return absl::OkStatus();
}

int Dump(const std::string& path) {
  auto ranks = OpenNewestVerified(path);
  if (!ranks.ok()) return Complain(ranks.status());
  for (RankReaders& rank : *ranks) {
    if (const absl::Status printed = Print(rank); !printed.ok()) return Complain(printed);
  }
  return 0;
}

const Command kDump(1010, [](CLI::App& app, int& exit_code) {
  auto path = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("dump")->group("");
  command->add_option("PATH", *path, kPathHelp)->required();
  command->callback([path, &exit_code] { exit_code = Flushed(Dump(*path)); });
});

}  // namespace
}  // namespace relight
