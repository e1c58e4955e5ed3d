// Serves Python's relight.load. For each rank: the JSON of `inspect`, a JSON object with the names
// of its "shards" and of the tensors that are "joined", pieces of entries, each after a line
// "ENTRY OFFSET LENGTH", and an empty line. An alias has no pieces. Rank 0 has the joined tensors.
#include "cli/command.h"

#include <iostream>
#include <map>
#include <memory>
#include <vector>

#include "CLI/CLI.hpp"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/reading/joined.h"
#include "checkpoint/reading/verified.h"
#include "cli/checkpoints/inspection.h"
#include "cli/checkpoints/messages.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

using Joined = std::map<std::string, JoinedTensor>;

void PrintPiece(size_t row, uint64_t offset, std::string_view bytes) {
  std::cout << row << ' ' << offset << ' ' << bytes.size() << '\n' << bytes;
}

// Leaves out the shards of `joined`, and has those tensors whole if `is_first`.
absl::Status Print(RankReaders& readers, const Joined& joined, bool is_first) {
  Inspection inspection;
  inspection.path = readers[0].path();
  inspection.manifest = readers[0].manifest();
  nlohmann::json names = {{"shards", nlohmann::json::array()}, {"joined", nlohmann::json::array()}};
  std::vector<std::map<int, size_t>> rows(readers.size());  // Of the entries that have pieces.
  for (size_t part = 0; part < readers.size(); ++part) {
    const pb::State& state = readers[part].state();
    for (int i = 0; i < state.entries_size(); ++i) {
      pb::Entry entry = state.entries(i);
      if (joined.count(entry.name()) > 0) continue;
      if (joined.count(entry.alias_of()) > 0) entry.clear_alias_of();
      if (entry.alias_of().empty()) rows[part][i] = inspection.rows.size();
      if (IsShard(readers, entry)) names["shards"].push_back(entry.name());
      inspection.rows.push_back({std::move(entry), part > 0, {}});
    }
    inspection.bytes += StoredBytes(state);
  }
  std::map<size_t, const JoinedTensor*> wholes;  // By row.
  for (auto each = joined.begin(); is_first && each != joined.end(); ++each) {
    wholes[inspection.rows.size()] = &each->second;
    names["joined"].push_back(each->first);
    inspection.rows.push_back({each->second.entry, false, {}});
  }
  PrintJson(inspection, std::cout);
  std::cout << names << '\n';

  for (size_t part = 0; part < readers.size(); ++part) {
    std::vector<int> holders;
    for (const auto& [entry, row] : rows[part]) holders.push_back(entry);
    const auto print = [&](int entry, uint64_t offset, std::string_view bytes) {
      PrintPiece(rows[part][entry], offset, bytes);
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(readers[part].ReadAll(holders, print));
  }
  for (const auto& [row, tensor] : wholes) {
    ASSIGN_OR_RETURN(const std::string bytes, tensor->Read());
    PrintPiece(row, 0, bytes);
  }
  std::cout << '\n';
  return absl::OkStatus();
}

int Dump(const std::string& path) {
  auto ranks = OpenNewestVerified(path);
  if (!ranks.ok()) return Complain(ranks.status());
  const Joined joined = JoinShards(*ranks);
  for (RankReaders& rank : *ranks) {
    const absl::Status printed = Print(rank, joined, &rank == ranks->data());
    if (!printed.ok()) return Complain(printed);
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
