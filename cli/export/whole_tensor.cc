#include "cli/export/whole_tensor.h"

#include <cstring>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

uint64_t Product(const std::vector<uint64_t>& shape, size_t first, size_t end) {
  return std::accumulate(shape.data() + first, shape.data() + end, uint64_t{1},
                         std::multiplies<>());
}

absl::Status Unpermute(const std::vector<size_t>& order, WholeTensor& tensor) {
  const std::vector<uint64_t> stored = tensor.shape;
  const size_t rank = stored.size();
  std::vector<size_t> rising(rank);
  absl::c_iota(rising, 0);
  if (!absl::c_is_permutation(order, rising)) {
    return absl::DataLossError("the order of its dimensions makes no sense");
  }
  std::vector<uint64_t> strides(rank);
  for (size_t i = 0; i < rank; ++i) {
    tensor.shape[order[i]] = stored[i];
    strides[order[i]] = Product(stored, i + 1, rank) * tensor.element_bytes;
  }
  std::string bytes(tensor.bytes.size(), '\0');
  std::vector<uint64_t> index(rank);
  for (uint64_t to = 0, from = 0; to < bytes.size(); to += tensor.element_bytes) {
    std::memcpy(&bytes[to], &tensor.bytes[from], tensor.element_bytes);
    for (size_t i = rank; i-- > 0;) {
      from += strides[i];
      if (++index[i] < tensor.shape[i]) break;
      from -= std::exchange(index[i], 0) * strides[i];
    }
  }
  tensor.bytes = std::move(bytes);
  return absl::OkStatus();
}

class Pieces {
 public:
  Pieces(const std::vector<Catalog>& ranks, const std::string& name, WithBytes with_bytes)
      : ranks_(ranks), name_(name), with_bytes_(with_bytes) {}

  absl::StatusOr<WholeTensor> Whole() const {
    const StoredTensor& first = ranks_[0].tensors.at(name_);
    if (first.joined != nullptr) return Piece(0);
    if (!first.mesh.empty()) {
      if (first.placements.size() > kMaxDimensions) return Unplaced();
      return Joined(nlohmann::json::parse(first.mesh, nullptr, false), first.placements);
    }
    if (first.entry().has_place()) return Unplaced();
    ASSIGN_OR_RETURN(WholeTensor whole, Piece(0));
    // What nobody has marked counts as a shard, even if every rank has the same.
    for (size_t rank = 1; first.is_shard && rank < ranks_.size(); ++rank) {
      ASSIGN_OR_RETURN(const WholeTensor other, Piece(rank));
      if (other.shape != whole.shape || other.bytes != whole.bytes) return Unplaced();
    }
    return whole;
  }

 private:
  static absl::Status Unplaced() {
    return absl::FailedPreconditionError(
        "each rank has its own piece of it, and the checkpoint does not say how they join. "
        "In Python, relight.load gives the pieces");
  }

  absl::StatusOr<WholeTensor> Piece(size_t rank) const {
    if (rank >= ranks_.size() || ranks_[rank].tensors.count(name_) == 0) return Unplaced();
    const StoredTensor& stored = ranks_[rank].tensors.at(name_);
    const pb::Entry& entry = stored.entry();
    WholeTensor piece{DTypeName(entry.dtype()),
                      DTypeSize(entry.dtype()),
                      {entry.shape().begin(), entry.shape().end()},
                      {}};
    if (!stored.odd_dtype.empty()) {
      const bool complex =
          stored.odd_dtype == "<c8" || absl::EndsWith(stored.odd_dtype, "complex64");
      if (!complex || piece.shape.empty() || piece.shape.back() * piece.element_bytes != 8) {
        return absl::FailedPreconditionError(
            absl::StrCat("safetensors has no dtype for ", Quoted(stored.odd_dtype)));
      }
      piece.dtype = "C64";
      piece.element_bytes = 8;
      piece.shape.pop_back();
    }
    if (with_bytes_ == WithBytes::kYes && stored.joined != nullptr) {
      ASSIGN_OR_RETURN(piece.bytes, stored.joined->Read());
    } else if (with_bytes_ == WithBytes::kYes) {
      piece.bytes.resize(ByteSize(entry));
      RETURN_IF_ERROR(stored.reader->ReadEntry(stored.index, absl::MakeSpan(piece.bytes)));
    }
    if (!stored.order.empty()) RETURN_IF_ERROR(Unpermute(stored.order, piece));
    return piece;
  }

  // NOLINTNEXTLINE(misc-no-recursion): once for each dimension of the mesh.
  absl::StatusOr<WholeTensor> Joined(const nlohmann::json& mesh,
                                     absl::Span<const std::string> placements) const {
    if (placements.empty()) return mesh.is_number_unsigned() ? Piece(mesh) : Unplaced();
    if (!mesh.is_array() || mesh.empty()) return Unplaced();
    if (placements[0] == "Replicate()") return Joined(mesh[0], placements.subspan(1));
    std::string_view text = placements[0];
    size_t dimension = 0;
    if (!absl::ConsumePrefix(&text, "Shard(dim=") || !absl::ConsumeSuffix(&text, ")") ||
        !absl::SimpleAtoi(text, &dimension)) {
      return Unplaced();
    }
    std::vector<WholeTensor> parts;
    for (const nlohmann::json& inner : mesh) {
      ASSIGN_OR_RETURN(parts.emplace_back(), Joined(inner, placements.subspan(1)));
    }
    return Concatenated(parts, dimension);
  }

  absl::StatusOr<WholeTensor> Concatenated(const std::vector<WholeTensor>& parts,
                                           size_t dimension) const {
    WholeTensor whole{parts[0].dtype, parts[0].element_bytes, parts[0].shape, {}};
    if (dimension >= whole.shape.size()) return Unplaced();
    whole.shape[dimension] = 0;
    for (const WholeTensor& part : parts) {
      if (part.ByteSize() == 0 && part.shape.size() != whole.shape.size()) continue;
      std::vector<uint64_t> rest = part.shape;
      if (rest.size() == whole.shape.size()) rest[dimension] = whole.shape[dimension];
      if (rest != whole.shape || part.dtype != whole.dtype) return Unplaced();
      whole.shape[dimension] += part.shape[dimension];
    }
    if (with_bytes_ == WithBytes::kNo || whole.ByteSize() == 0) return whole;
    whole.bytes.reserve(whole.ByteSize());
    const uint64_t rows = Product(whole.shape, 0, dimension);
    for (uint64_t row = 0; row < rows; ++row) {
      for (const WholeTensor& part : parts) {
        const uint64_t length = part.bytes.size() / rows;
        whole.bytes.append(part.bytes, row * length, length);
      }
    }
    return whole;
  }

  const std::vector<Catalog>& ranks_;
  const std::string& name_;
  WithBytes with_bytes_;
};

}  // namespace

uint64_t WholeTensor::ByteSize() const { return Product(shape, 0, shape.size()) * element_bytes; }

absl::StatusOr<WholeTensor> ReadWhole(const std::vector<Catalog>& ranks, const std::string& name,
                                      WithBytes with_bytes) {
  auto whole = Pieces(ranks, name, with_bytes).Whole();
  if (whole.ok()) return whole;
  return absl::Status(whole.status().code(),
                      absl::StrCat("cannot export ", Quoted(name), ": ", whole.status().message()));
}

}  // namespace relight
