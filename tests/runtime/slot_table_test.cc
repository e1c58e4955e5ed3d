// Random sequences of events on a slot table, with this test as the GPU, the background thread and
// the supervisor. The checks look at the slots' memory, as a successor would.
#include "runtime/slots/slot_table.h"

#include <unistd.h>

#include <deque>
#include <map>
#include <random>
#include <set>

#include "tests/support/testing.h"

namespace relight::test {
namespace {

constexpr SnapshotSize kSize = {1, 64, 0, 0};
constexpr SnapshotSize kTooLarge = {1, 1 << 20, 0, 0};
bool Any(const Slot& /*slot*/) { return true; }

// A snapshot is known by its step, which is its ticket and its time too.
class Machine {
 public:
  Machine(std::mt19937_64& random, std::map<std::string, int>& seen)
      : random_(random), seen_(seen) {
    const int slots_in_a_buffer = 1 + Below(3);
    for (int buffer = Below(3); buffer > 0; --buffer) {
      for (int i = 0; i < slots_in_a_buffer; ++i) Hold(buffer);
    }
    for (int host_slots = Below(4); host_slots > 0; --host_slots) Hold(0);
    Crash();
  }

  void Step() {
    const int event = Below(100);
    if (predecessor_) return event < 30 ? TakeOver() : OnlyRead();
    if (event < 20) return Take(table_->ChooseOnDevice(kSize, !disk_.empty()));
    if (event < 26) return Take(table_->ChooseOnHost(kSize, !disk_.empty()));
    if (event < 56) return RunGpu();
    if (event < 70) return Poll();
    if (event < 86) return CopyToHost();
    if (event < 92) return Save();
    if (event < 94) return Pin();
    if (event < 97) return DropOutgrown();
    Crash();
  }

  void Check() {
    std::set<int64_t> intact;
    std::set<int64_t> flagged;
    for (const auto& [id, held] : held_) {
      const int64_t step = IntactStep(id);
      if (step != 0) intact.insert(step);
      if (step != 0 && held.header().awaits_save != 0) flagged.insert(step);
    }
    if (has_committed_ && disk_.empty()) {
      ASSERT_FALSE(intact.empty()) << "the last state is gone";
    }
    for (const int64_t step : due_) {
      ASSERT_TRUE(disk_.count(step) + flagged.count(step) > 0) << "step " << step << " is lost";
    }
    for (const Reader* reader : {&save_, &copy_, &pin_}) {
      if (reader->lease == nullptr || reader->lease->content() == Slot::kQueued) continue;
      ASSERT_EQ(IntactStep(reader->lease->id()), reader->step) << "overwritten while it is read";
    }
  }

  // As at a run's end: a successor must find every state that was meant for the disk.
  void SaveAllThatIsDue() {
    if (!predecessor_) Crash();
    TakeOver();
    while (save_.lease != nullptr || table_->NextToSave(Any) != nullptr) Save();
    for (const int64_t step : due_) ASSERT_EQ(disk_.count(step), 1U) << step;
  }

 private:
  struct Held {
    SharedMemory memory;
    uint64_t buffer;  // 0 in the host tier.
    const SlotHeader& header() const { return *reinterpret_cast<SlotHeader*>(memory.data()); }
  };
  struct Queued {
    Slot* slot;
    Slot* outdated;
    bool begun = false;
  };
  struct Reader {
    SlotLease lease;
    int64_t step = 0;
  };

  int Below(int limit) { return random_() % limit; }
  Reader Read(Slot* slot) { return {table_->Lease(slot), slot ? slot->label().step : 0}; }

  uint64_t Hold(uint64_t buffer) {
    held_[++last_id_] = {Must(SharedMemory::Create("slot", 3 * kPageBytes)), buffer};
    return last_id_;
  }

  std::unique_ptr<Slot> Map(uint64_t id, std::shared_ptr<DeviceBuffer> buffer) {
    SharedMemory memory = Must(SharedMemory::Map(UniqueFd(dup(held_[id].memory.fd()))));
    return std::make_unique<Slot>(id, std::move(memory), std::move(buffer));
  }

  // The step whose bytes are in the slot's buffer, or in the slot itself.
  int64_t& BytesOf(uint64_t id) { return bytes_[held_[id].buffer != 0 ? held_[id].buffer : id]; }

  int64_t IntactStep(uint64_t id) {
    const std::optional<pb::StateId> state = CommittedState(held_[id].header());
    return state && state->step() == BytesOf(id) ? state->step() : 0;
  }

  void Commit(Slot& slot) {
    slot.header().commit.mark = BytesOf(slot.id()) = slot.label().step;
    if (predecessor_) return;  // Too late for the successor, which does that step again.
    has_committed_ = true;
    if (slot.AwaitsSave()) due_.insert(slot.label().step);
  }

  void Take(Slot* slot) {
    if (slot == nullptr) return;
    ++seen_[slot->tier() == pb::DEVICE ? "device snapshot" : "host snapshot"];
    Slot* outdated = table_->Occupant(*slot);
    SlotHeader::Label label{};
    label.ticket = label.step = label.taken_ns = ++step_;
    label.entries = kSize.entries;
    label.device_bytes = kSize.device_bytes;
    table_->Discard(*slot);
    slot->Relabel(label);
    slot->SetAwaitsSave(Below(8) == 0);
    table_->Begin(*slot, Slot::kQueued);
    gpu_.push_back({slot, outdated != slot ? outdated : nullptr});
    unpolled_.push_back(slot);
  }

  // Half a snapshot, so that a crash can come in the middle of one.
  void RunGpu() {
    if (gpu_.empty()) return;
    Queued& first = gpu_.front();
    if (std::exchange(first.begun, true)) {
      Commit(*first.slot);
      return gpu_.pop_front();
    }
    if (first.outdated != nullptr) first.outdated->Unmark();
    BytesOf(first.slot->id()) = 0;
  }

  void Poll() {
    for (; unpolled_.size() > gpu_.size(); unpolled_.pop_front()) {
      table_->End(*unpolled_.front(), unpolled_.front()->IsMarked());
    }
  }

  // A third of a copy.
  void CopyToHost() {
    if (copy_.lease == nullptr) {
      Slot* from = table_->Latest(pb::DEVICE);
      filling_ = table_->Lease(from ? table_->ChooseOnHost(kSize, !disk_.empty()) : nullptr);
      if (filling_ == nullptr) return;
      copy_ = Read(from);
      table_->Begin(*filling_, Slot::kFilling);
    } else if (filling_->label().step != copy_.step || filling_->IsMarked()) {
      if (copy_.lease->IsMarked()) filling_->Relabel(copy_.lease->label());
    } else {
      ++seen_["copy"];
      Commit(*filling_);
      table_->End(*std::exchange(filling_, nullptr), true);
      copy_ = {};
    }
  }

  // Half a save.
  void Save() {
    if (save_.lease == nullptr) {
      save_ = Read(table_->NextToSave(Any));
    } else if (save_.lease->IsMarked()) {
      ++seen_["save"];
      if (disk_.empty() || save_.step > *disk_.rbegin()) disk_.insert(save_.step);
      std::exchange(save_, {}).lease->SetAwaitsSave(false);
    }
  }

  // As a rank does with its latest snapshot.
  void Pin() { pin_ = Read(pin_.lease == nullptr ? table_->Latest(Any) : nullptr); }

  void DropOutgrown() {
    if (!unpolled_.empty()) return;
    for (const Slot* slot : table_->Select([](const Slot& s) { return s.tier() == pb::HOST; })) {
      const uint64_t id = slot->id();
      if (!table_->IsOutgrown(*slot, kTooLarge)) continue;
      ++seen_["drop"];
      ASSERT_NE(table_->Remove(*slot), nullptr);
      held_.erase(id);
      table_->Add(Map(Hold(0), nullptr));
    }
  }

  // The GPU may still finish the snapshot that is next.
  void Crash() {
    save_ = {}, copy_ = {}, pin_ = {}, filling_ = nullptr;
    unpolled_.clear();
    if (gpu_.size() > 1) gpu_.resize(1);
    std::map<uint64_t, std::shared_ptr<DeviceBuffer>> buffers = {{0, nullptr}};
    Slots slots;
    for (const auto& [id, held] : held_) {
      if (buffers.count(held.buffer) == 0) {
        buffers[held.buffer] = std::make_shared<DeviceBuffer>(held.buffer, absl::UnknownError(""));
        buffers[held.buffer]->bytes = kSize.device_bytes;
      }
      slots.push_back(Map(id, buffers[held.buffer]));
    }
    predecessor_ = std::exchange(table_, std::make_unique<SlotTable>(std::move(slots)));
  }

  void OnlyRead() {
    if (!gpu_.empty()) ++seen_["late GPU"];
    RunGpu();
    ASSERT_EQ(table_->ChooseOnDevice(kSize, true), nullptr);
    ASSERT_EQ(table_->ChooseOnHost(kSize, true), nullptr);
    ASSERT_EQ(table_->NextToSave(Any), nullptr);
    table_->DiscardIf(Any);
  }

  void TakeOver() {
    gpu_.clear();
    predecessor_.reset();
    table_->TakeOver({});
    for (const auto& slot : table_->slots()) ASSERT_EQ(slot->good(), IntactStep(slot->id()) != 0);
  }

  std::mt19937_64& random_;
  std::map<std::string, int>& seen_;

  // What outlives a worker.
  uint64_t last_id_ = 100;  // Above the buffers' numbers.
  std::map<uint64_t, Held> held_;
  std::map<uint64_t, int64_t> bytes_;
  std::set<int64_t> disk_;
  std::set<int64_t> due_;  // Committed with the flag.
  bool has_committed_ = false;
  int64_t step_ = 0;

  std::unique_ptr<SlotTable> table_ = std::make_unique<SlotTable>(Slots());
  std::unique_ptr<SlotTable> predecessor_;
  std::deque<Queued> gpu_;
  std::deque<Slot*> unpolled_;
  Reader save_, copy_, pin_;
  SlotLease filling_;
};

TEST(SlotTable, KeepsTheLastStateAndWhatIsReadOrAwaitsASave) {
  std::mt19937_64 random(Seed());
  std::map<std::string, int> seen;
  for (int sequence = 0; sequence < 400; ++sequence) {
    Machine machine(random, seen);
    for (int event = 0; event < 150; ++event) {
      machine.Step();
      machine.Check();
      ASSERT_FALSE(HasFailure()) << "sequence " << sequence << ", event " << event;
    }
    ASSERT_NO_FATAL_FAILURE(machine.SaveAllThatIsDue()) << "sequence " << sequence;
  }
  for (const char* event :
       {"device snapshot", "host snapshot", "copy", "save", "drop", "late GPU"}) {
    EXPECT_GT(seen[event], 50) << event;
  }
}

}  // namespace
}  // namespace relight::test
