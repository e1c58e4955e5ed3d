// Checksums would stop nearly every input at the door, so these targets mend them first.
#include <cstring>

#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/match.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/mounts.h"
#include "checkpoint/snapshot/slot_contents.h"
#include "checkpoint/snapshot/slot_layout.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/lineage.h"
#include "tests/checkpoint/support/memory_file_system.h"
#include "tests/checkpoint/support/sample.h"
#include "tests/fuzz/target.h"

namespace relight::fuzz {
namespace {

// Gives the manifest a tensor file of zeros, reads that, and saves and reads the state once more.
void ReadAndRewrite(pb::Manifest manifest) {
  const pb::State state = manifest.state();
  pb::TensorFile& file = *manifest.mutable_tensor_files(0);
  if (file.bytes() > 20'000 || state.frozen_id() != 0) return;
  const auto mend = [](auto& checksums, uint64_t bytes) {
    for (uint32_t& crc : checksums)
      crc = Crc32c(std::string(std::min<uint64_t>(bytes, 20'000), '\0'));
  };
  mend(*file.mutable_header_crc32c(), file.header_bytes());
  for (int i = 0; i < state.entries_size(); ++i) {
    mend(*manifest.mutable_locations(i)->mutable_crc32c(), ByteSize(state.entries(i)));
  }
  test::MemoryFileSystem fs;
  WriteWholeFile(fs, "/tensors", std::string(file.bytes(), '\0')).IgnoreError();
  auto reader = Reader::Open(fs, manifest, "/tensors");
  Require(reader.ok() && reader->Verify().ok(), "a valid manifest verifies");

  test::Sample sample;
  sample.state = state;
  sample.bytes = test::ReadBytes(*reader).value();
  Store store(fs, "/");
  Require(store.Save(state, {}, sample).ok(), "what was read can be saved");
  const auto resumed = test::Resume(store, {}, std::nullopt, [&](Checkpoint& checkpoint) {
    Require(test::ReadBytes(checkpoint.reader).value() == sample.bytes, "the bytes come back");
    return MatchEntries(checkpoint.reader.state(), state, "", false).status();
  });
  Require(resumed.ok() && resumed->id, "what was saved resumes");
}

void FuzzNames(std::string_view input) {
  const std::string name = WithoutTwinMark(input.substr(0, 255));
  ParseFrozenName(name);
  const auto id = ParseCheckpointName(name);
  Require(!id || id->step() >= 0, "a folder's step is not negative");
  test::MemoryFileSystem fs;
  EnsureDir(fs, "/etc").IgnoreError();
  WriteWholeFile(fs, "/etc/fstab", input).IgnoreError();
  CheckMounted(fs, "/data/run").IgnoreError();
}

void FuzzCheckpoint(std::string_view input) {
  FuzzNames(input);
  DecodeManifest(input, "").IgnoreError();
  const uint32_t crc = Crc32c(input);
  std::string framed(input);
  framed.append(1, '\x7d').append(reinterpret_cast<const char*>(&crc), sizeof crc);

  pb::LockHolder holder;
  DecodeRecord(framed, "", holder).IgnoreError();
  pb::MirrorRecord mirror;
  DecodeRecord(framed, "", mirror).IgnoreError();
  if (pb::HistoryRecord record; DecodeRecord(framed, "", record).ok()) {
    pb::History merged;
    MergeHistory(record.history(), merged);
    Require(CurrentLineage(merged) == CurrentLineage(record.history()), "merging loses no fork");
  }
  if (const auto manifest = DecodeManifest(framed, ""); manifest.ok()) ReadAndRewrite(*manifest);
}

std::vector<std::string> CheckpointSeeds() {
  test::MemoryFileSystem fs;
  Store store(fs, "/");
  pb::HistoryRecord record;
  record.set_format_version(kFormatVersion);
  record.mutable_history()->add_forks()->add_skipped_steps(3);
  test::Sample sample = test::SmallSample(test::Id(5));
  sample.Add("__metadata__", pb::BF16, {2});
  (*sample.state.mutable_metrics())["loss"] = 0.5;
  const std::string folder = test::Save(store, record.history(), sample).value();
  const std::string manifest = fs.Bytes(JoinPath(folder, kManifestName));
  return {manifest.substr(0, manifest.size() - 5), record.SerializeAsString(),
          "step-000000012-l1-r2 (1)", "00000000000000ff", "server:/a /data nfs rw 0 0\n"};
}

void FuzzSlot(std::string_view input) {
  // Exactly as long as the input, so that ASan sees a read beyond it.
  std::vector<char> memory(input.begin(), input.end());
  const std::string_view view(memory.data(), memory.size());
  if (SlotHeader header{}; memory.size() >= sizeof header) {
    std::memcpy(&header, memory.data(), sizeof header);
    SlotHeader::Label& label = header.label;
    label.state_crc =
        Crc32c(view.substr(std::min(label.state_offset, view.size()), label.state_bytes));
    header.commit.mark = label.ticket;
    Seal(label);
    std::memcpy(memory.data(), &header, sizeof header);
  }
  constexpr uint64_t kGpuBytes = 1024;
  for (const auto gpu_bytes : {std::optional<uint64_t>(), std::optional(kGpuBytes)}) {
    const auto contents = ReadSlot(view, gpu_bytes);
    for (int i = 0; contents.ok() && i < contents->state.entries_size(); ++i) {
      const SlotContents::Place& place = contents->places.at(i);
      const uint64_t size = place.in_gpu_memory ? gpu_bytes.value() : memory.size();
      Require(place.offset <= size && place.bytes <= size - place.offset, "a place is in bounds");
      Require(place.bytes == ByteSize(contents->state.entries(i)), "a place has its entry's size");
    }
  }
}

std::vector<std::string> SlotSeeds() {
  const pb::State state = test::SmallSample(test::Id(5)).state;
  std::string memory(kRecordsOffset + state.entries_size() * sizeof(EntryRecord), '\0');
  SlotHeader header{};
  header.label.ticket = 1;
  header.label.state_offset = memory.size();
  header.label.state_bytes = state.ByteSizeLong();
  std::memcpy(memory.data(), &header, sizeof header);
  RecordsOf(memory.data())[1].area = EntryRecord::kDevice;
  return {memory + state.SerializeAsString()};
}

}  // namespace

const Target kCheckpoint{FuzzCheckpoint, CheckpointSeeds};
const Target kSlot{FuzzSlot, SlotSeeds};

}  // namespace relight::fuzz
