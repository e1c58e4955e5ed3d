#include "checkpoint/format/shards.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"

namespace relight {
namespace {

bool IsEmpty(const Box& box) {
  for (size_t i = 0; i < box.begin.size(); ++i) {
    if (box.begin[i] >= box.end[i]) return true;
  }
  return false;
}

Box Intersection(Box box, const Box& other) {
  for (size_t i = 0; i < box.begin.size(); ++i) {
    box.begin[i] = std::max(box.begin[i], other.begin[i]);
    box.end[i] = std::min(box.end[i], other.end[i]);
  }
  return box;
}

// Adds the boxes that make up `outer` without `inner`, which lies within it.
void AddRemainder(Box outer, const Box& inner, std::vector<Box>& boxes) {
  for (size_t i = 0; i < outer.begin.size(); ++i) {
    if (outer.begin[i] < inner.begin[i]) boxes.emplace_back(outer).end[i] = inner.begin[i];
    if (inner.end[i] < outer.end[i]) boxes.emplace_back(outer).begin[i] = inner.end[i];
    outer.begin[i] = inner.begin[i];
    outer.end[i] = inner.end[i];
  }
}

// How many elements of `box` come before the one at `index`.
uint64_t Ordinal(const std::vector<uint64_t>& index, const Box& box) {
  uint64_t ordinal = 0;
  for (size_t i = 0; i < index.size(); ++i) {
    ordinal = ordinal * (box.end[i] - box.begin[i]) + index[i] - box.begin[i];
  }
  return ordinal;
}

void AddStretches(const Box& common, const Box& from, const Box& to, uint64_t element_bytes,
                  std::vector<Stretch>& stretches) {
  // A stretch spans the last dimensions, up to the first in which the boxes differ.
  size_t outer = common.begin.size();
  uint64_t bytes = element_bytes;
  for (bool alike = true; alike && outer > 0;) {
    --outer;
    const uint64_t length = common.end[outer] - common.begin[outer];
    bytes *= length;
    alike =
        length == from.end[outer] - from.begin[outer] && length == to.end[outer] - to.begin[outer];
  }
  std::vector<uint64_t> index = common.begin;
  for (bool more = true; more;) {
    stretches.push_back(
        {Ordinal(index, from) * element_bytes, Ordinal(index, to) * element_bytes, bytes});
    more = false;
    for (size_t i = outer; !more && i-- > 0;) {
      more = ++index[i] < common.end[i];
      if (!more) index[i] = common.begin[i];
    }
  }
}

// Those that have some of the chunk at `offset`.
absl::Span<const Stretch> InChunk(absl::Span<const Stretch> all, uint64_t offset) {
  const auto* first = absl::c_partition_point(
      all, [&](const Stretch& one) { return one.from + one.bytes <= offset; });
  const auto* end = absl::c_partition_point(
      all, [&](const Stretch& one) { return one.from < offset + kChunkBytes; });
  return {first, static_cast<size_t>(end - first)};
}

}  // namespace

std::optional<Shard> ShardOf(const pb::Entry& entry, int ranks) {
  if (entry.kind() != pb::Entry::TENSOR) return std::nullopt;
  std::vector<uint64_t> shape(entry.shape().begin(), entry.shape().end());
  if (!entry.has_place()) {
    if (ranks > 1 && entry.sharing() != pb::Entry::REPLICATED) return std::nullopt;
    return Shard{entry.dtype(), shape, {std::vector<uint64_t>(shape.size()), shape}};
  }
  const pb::Entry::Place& place = entry.place();
  Box box{{place.offset().begin(), place.offset().end()}, std::move(shape)};
  for (size_t i = 0; i < box.end.size(); ++i) box.end[i] += box.begin[i];
  return Shard{
      entry.dtype(), {place.whole_shape().begin(), place.whole_shape().end()}, std::move(box)};
}

Assembly::Assembly(Shard wanted) : wanted_(std::move(wanted)) {
  if (!IsEmpty(wanted_.box)) missing_.push_back(wanted_.box);
}

std::vector<Stretch> Assembly::Take(const Shard& other) {
  std::vector<Stretch> stretches;
  if (!other.IsOfSameWhole(wanted_)) return stretches;
  for (Box& box : std::exchange(missing_, {})) {
    const Box common = Intersection(box, other.box);
    if (IsEmpty(common)) {
      missing_.push_back(std::move(box));
    } else {
      AddStretches(common, other.box, wanted_.box, DTypeSize(wanted_.dtype), stretches);
      AddRemainder(std::move(box), common, missing_);
    }
  }
  absl::c_sort(stretches, [](const Stretch& a, const Stretch& b) { return a.from < b.from; });
  return stretches;
}

absl::Status ReadStretches(Reader& reader, const Stretches& stretches, Sink sink,
                           Staging& staging) {
  std::vector<int> entries;
  for (const auto& [entry, unused] : stretches) entries.push_back(entry);
  const auto wanted = [&](int entry, uint64_t offset) {
    return !InChunk(stretches.at(entry), offset).empty();
  };
  const auto cut = [&](int entry, uint64_t offset, std::string_view chunk) -> absl::Status {
    for (const Stretch& one : InChunk(stretches.at(entry), offset)) {
      const uint64_t begin = std::max(one.from, offset);
      RETURN_IF_ERROR(sink(entry, one.to + begin - one.from,
                           chunk.substr(begin - offset, one.from + one.bytes - begin)));
    }
    return absl::OkStatus();
  };
  return reader.ReadSome(entries, wanted, cut, staging);
}

}  // namespace relight
