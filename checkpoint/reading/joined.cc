#include "checkpoint/reading/joined.h"

#include <iterator>

#include "base/status_macros.h"
#include "checkpoint/format/entries.h"

namespace relight {
namespace {

bool IsComplete(const JoinedTensor& tensor) {
  Assembly assembly(*ShardOf(tensor.entry, 1));
  for (const JoinedTensor::Piece& piece : tensor.pieces) assembly.Take(piece.shard);
  return assembly.complete();
}

}  // namespace

absl::StatusOr<std::string> JoinedTensor::Read() const {
  std::string whole(ByteSize(entry), '\0');
  RETURN_IF_ERROR(Read(*ShardOf(entry, 1), whole.data()));
  return whole;
}

absl::Status JoinedTensor::Read(const Shard& wanted, char* into) const {
  const auto sink = [into](int, uint64_t offset, std::string_view bytes) {
    bytes.copy(into + offset, bytes.size());
    return absl::OkStatus();
  };
  Assembly assembly(wanted);
  for (const Piece& piece : pieces) {
    Staging staging;
    RETURN_IF_ERROR(
        ReadStretches(*piece.reader, {{piece.index, assembly.Take(piece.shard)}}, sink, staging));
  }
  return absl::OkStatus();
}

std::map<std::string, JoinedTensor> JoinShards(std::vector<RankReaders>& ranks) {
  std::map<std::string, JoinedTensor> tensors;
  for (RankReaders& rank : ranks) {
    for (Reader& reader : rank) {
      for (int i = 0; i < reader.state().entries_size(); ++i) {
        const pb::Entry& entry = reader.state().entries(i);
        if (!entry.has_place()) continue;
        JoinedTensor& tensor = tensors[entry.name()];
        tensor.pieces.push_back({&reader, i, *ShardOf(entry, 1)});
        if (tensor.pieces.size() > 1) continue;
        tensor.entry.set_name(entry.name());
        tensor.entry.set_dtype(entry.dtype());
        *tensor.entry.mutable_shape() = entry.place().whole_shape();
      }
    }
  }
  for (auto tensor = tensors.begin(); tensor != tensors.end();) {
    tensor = IsComplete(tensor->second) ? std::next(tensor) : tensors.erase(tensor);
  }
  return tensors;
}

}  // namespace relight
