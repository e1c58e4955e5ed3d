// The choice of the state to restore, over random sets of saved states.
#include "runtime/restore/state_search.h"

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "checkpoint/store/lineage.h"
#include "runtime/restore/agreement.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

using Random = std::mt19937_64;
constexpr int64_t kSecondNs = 1'000'000'000;

struct Saved : RestoreCandidate {
  ErrorKind fault = ErrorKind::kNone;  // What reading it gives.
  bool opens = true;                   // In spite of that.
  uint64_t job_id = 0;
};

// What one rank finds, with a record of what was read.
struct Storage {
  Listing List() {
    ++listings;
    Listing listing{{}, mirror_is_away ? absl::UnavailableError("away") : absl::OkStatus()};
    for (const Saved& one : saved) {
      if (!one.is_snapshot()) listing.candidates.push_back(one.checkpoint);
    }
    return listing;
  }
  StateSearch Search() {
    std::vector<RestoreCandidate> snapshots;
    absl::c_copy_if(saved, std::back_inserter(snapshots), std::mem_fn(&Saved::is_snapshot));
    return {"run", plan, snapshots, [this] { return List(); }};
  }
  const Saved& Of(const RestoreCandidate& candidate) const {
    return *absl::c_find_if(saved, [&](const Saved& one) { return one.name == candidate.name; });
  }
  absl::Status Read(const RestoreCandidate& candidate) {
    const ErrorKind fault = read.emplace_back(Of(candidate)).fault;
    return fault == ErrorKind::kNone ? absl::OkStatus() : MakeError(fault, "it failed");
  }

  bool IsEligible(const Saved& one) const {
    return !one.checkpoint.left_early &&
           (!plan.has_resume_step() || one.id.step() == plan.resume_step());
  }
  // Whether a copy that could be restored fits `wanted`.
  bool HasGood(const std::function<bool(const Saved&)>& wanted) const {
    return absl::c_any_of(saved, [&](const Saved& one) {
      return IsEligible(one) && one.fault == ErrorKind::kNone && wanted(one);
    });
  }
  bool HasCheckpoints() const {
    return absl::c_any_of(saved, [&](auto& one) { return !one.is_snapshot() && IsEligible(one); });
  }

  pb::ToWorker::Plan plan;
  std::vector<Saved> saved;  // Newest first.
  bool mirror_is_away = false;
  std::vector<Saved> read;
  int listings = 0;
};

void Add(Storage& storage, const pb::StateId& id, pb::Tier tier) {
  Saved one;
  one.id = one.checkpoint.id = id;
  one.tier = tier;
  one.name = one.checkpoint.path = absl::StrCat("copy ", storage.saved.size(), ".");
  one.checkpoint.in_mirror = tier == pb::MIRROR;
  if (one.is_snapshot()) one.taken_ns = (id.step() + 10) * kSecondNs / 2;
  storage.saved.insert(
      absl::c_find_if(storage.saved, [&](const Saved& other) { return Newer(id, other.id); }), one);
}

Storage RandomStorage(Random& random) {
  Storage storage;
  std::set<std::string> taken;
  for (uint64_t states = random() % 6; states > 0; --states) {
    pb::StateId id;
    id.set_lineage(random() % 4 / 3);
    id.set_step(static_cast<int64_t>(random() % 7));
    id.set_revision(random() % 4 / 3);
    if (!taken.insert(id.SerializeAsString()).second) continue;
    for (const pb::Tier tier : {pb::DEVICE, pb::HOST, pb::DISK, pb::MIRROR}) {
      if (random() % 5 < 2) Add(storage, id, tier);
    }
  }
  for (Saved& one : storage.saved) {
    one.checkpoint.left_early = !one.is_snapshot() && random() % 8 == 0;
  }
  storage.mirror_is_away = random() % 4 == 0;
  if (random() % 3 == 0) storage.plan.set_older_than(static_cast<int64_t>(random() % 7));
  if (random() % 5 == 0) storage.plan.set_resume_step(static_cast<int64_t>(random() % 7));
  return storage;
}

void Spoil(Storage& storage, Random& random, uint64_t rarity) {
  constexpr ErrorKind kFaults[] = {ErrorKind::kDamaged,     ErrorKind::kDamaged,
                                   ErrorKind::kDamaged,     ErrorKind::kDamaged,
                                   ErrorKind::kDamaged,     ErrorKind::kUnavailable,
                                   ErrorKind::kUnavailable, ErrorKind::kMismatched};
  for (Saved& one : storage.saved) {
    if (random() % rarity != 0) continue;
    one.fault = kFaults[random() % std::size(kFaults)];
    one.opens = one.fault != ErrorKind::kMismatched && random() % 2 == 0;
  }
}

bool IsUnreadCheckpoint(const Saved& one) {
  return !one.is_snapshot() && one.fault == ErrorKind::kUnavailable;
}

// Runs `check` after each of many searches, and expects them to have ended in every way.
void AfterRandomSearches(
    const std::function<void(const Storage&, const StateSearch&, ErrorKind)>& check) {
  Random random(Seed());
  std::set<std::pair<ErrorKind, bool>> endings;
  for (int round = 0; round < 3000 && !testing::Test::HasFailure(); ++round) {
    SCOPED_TRACE(round);
    Storage storage = RandomStorage(random);
    Spoil(storage, random, 2);
    StateSearch search = storage.Search();
    const ErrorKind kind = ErrorKindOf(search.Find([&](auto& one) { return storage.Read(one); }));
    endings.emplace(kind, search.chosen().has_value());
    check(storage, search, kind);
  }
  EXPECT_EQ(endings.size(), 7);
}

TEST(StateSearch, ReadsEachEligibleCopyAtMostOnceAndAccountsForEachFailure) {
  AfterRandomSearches([](const Storage& storage, const StateSearch& search, ErrorKind kind) {
    std::set<std::string> names;
    size_t snapshots = 0;
    int64_t highest = -1;
    ASSERT_EQ(storage.read.size(), search.passed_over().size() + search.chosen().has_value());
    for (size_t i = 0; i < storage.read.size(); ++i) {
      const Saved& one = storage.read[i];
      EXPECT_TRUE(storage.IsEligible(one) && names.insert(one.name).second);
      if (i == search.passed_over().size()) {
        EXPECT_EQ(one.name, search.chosen()->name);
        EXPECT_EQ(one.fault, kind);
        continue;
      }
      EXPECT_TRUE(one.fault == ErrorKind::kDamaged || one.fault == ErrorKind::kUnavailable);
      EXPECT_CONTAINS(search.passed_over()[i], one.name);
      snapshots += one.is_snapshot();
      if (!one.is_snapshot()) highest = std::max(highest, one.id.step());
    }
    EXPECT_EQ(search.damaged_slots().size(), snapshots);
    EXPECT_EQ(search.highest_step_passed_over(), highest);
    const auto left =
        absl::c_find_if(storage.saved, [](auto& s) { return s.checkpoint.left_early; });
    ASSERT_EQ(search.left_early().has_value(), storage.listings > 0 && left != storage.saved.end());
    EXPECT_TRUE(!search.left_early() || SameState(*search.left_early(), left->id));
  });
}

TEST(StateSearch, TakesAGoodNewestSnapshotWithoutTheDiskAndOtherwiseTheNewestGoodCopy) {
  AfterRandomSearches([](const Storage& storage, const StateSearch& search, ErrorKind kind) {
    if (kind != ErrorKind::kNone || !search.chosen() || storage.plan.has_older_than()) return;
    const RestoreCandidate& chosen = *search.chosen();
    const auto newest = absl::c_find_if(storage.saved, std::mem_fn(&Saved::is_snapshot));
    if (newest != storage.saved.end() && newest->fault == ErrorKind::kNone &&
        !storage.plan.has_resume_step()) {
      EXPECT_EQ(chosen.name, newest->name);
      EXPECT_EQ(storage.listings, 0);
      return;
    }
    EXPECT_FALSE(storage.HasGood([&](const Saved& one) {
      return Newer(one.id, chosen.id) || (SameState(one.id, chosen.id) && one.tier < chosen.tier);
    }));
  });
}

TEST(StateSearch, ARollbackTakesTheNewestStateWellBeforeTheSuspectOrElseTheOldest) {
  AfterRandomSearches([](const Storage& storage, const StateSearch& search, ErrorKind kind) {
    if (kind != ErrorKind::kNone || !search.chosen() || !storage.plan.has_older_than()) return;
    const Saved& chosen = storage.Of(*search.chosen());
    const int64_t limit = storage.plan.older_than();
    const auto is_well_before = [&](const Saved& one) {
      if (one.id.step() >= limit || !one.is_snapshot()) return one.id.step() < limit;
      return absl::c_any_of(storage.saved, [&](const Saved& suspect) {
        return storage.IsEligible(suspect) && suspect.id.step() <= limit &&
               suspect.taken_ns >= one.taken_ns + kSecondNs;
      });
    };
    EXPECT_FALSE(storage.HasGood([&](const Saved& one) {
      return is_well_before(chosen) ? is_well_before(one) && Newer(one.id, chosen.id)
                                    : is_well_before(one) || one.id.step() < chosen.id.step();
    }));
  });
}

TEST(StateSearch, NeverGoesPastACheckpointThatMayBeWhole) {
  AfterRandomSearches([](const Storage& storage, const StateSearch& search, ErrorKind kind) {
    const auto unread = absl::c_find_if(storage.read, IsUnreadCheckpoint);
    EXPECT_EQ(kind == ErrorKind::kStorage, unread != storage.read.end() && !search.chosen());
    for (auto later = unread; later != storage.read.end(); ++later) {
      EXPECT_TRUE(SameState(later->id, unread->id));
    }
  });
}

TEST(StateSearch, StartsAnewOnlyIfNoCheckpointCanExistOrThatWasAskedFor) {
  AfterRandomSearches([](const Storage& storage, const StateSearch& search, ErrorKind kind) {
    if (search.chosen() || kind == ErrorKind::kStorage) return;
    EXPECT_FALSE(storage.HasGood([](const Saved&) { return true; }));
    if (storage.HasCheckpoints()) {
      EXPECT_EQ(kind, ErrorKind::kNoGoodState);
    } else if (storage.plan.has_resume_step()) {
      EXPECT_EQ(kind, storage.plan.resume_step() == 0 ? ErrorKind::kNone : ErrorKind::kMismatched);
    } else {
      EXPECT_EQ(kind, storage.mirror_is_away ? ErrorKind::kEnvironment : ErrorKind::kNone);
    }
  });
}

TEST(StateSearch, ACheckpointThatVanishesGivesWayOnlyToANewerOne) {
  for (const bool was_pruned : {true, false}) {
    Storage storage;
    pb::StateId id;
    Add(storage, id, pb::DISK);
    StateSearch search = storage.Search();
    const absl::Status found = search.Find([&](const RestoreCandidate& candidate) {
      if (candidate.id.step() > 0) return absl::OkStatus();
      storage.saved.clear();
      id.set_step(1);
      if (was_pruned) Add(storage, id, pb::DISK);
      return absl::NotFoundError("it is gone");
    });
    EXPECT_EQ(ErrorKindOf(found), was_pruned ? ErrorKind::kNone : ErrorKind::kNoGoodState);
    EXPECT_EQ(search.chosen().has_value(), was_pruned);
    EXPECT_EQ(search.passed_over().empty(), was_pruned);
  }
}

// The ranks are threads. Throws unless all make the same calls.
class Collective {
 public:
  explicit Collective(int ranks) : ranks_(ranks) {}

  Group Join(int rank) {
    relight_run_options options{};
    options.minimum = [](void* self, int64_t* values, size_t count) {
      static_cast<Collective*>(self)->Minimum({values, count});
      return 0;
    };
    options.minimum_user = this;
    options.rank = rank;
    options.ranks = ranks_;
    return Must(Group::From(options));
  }
  void Leave() {
    const std::lock_guard lock(mutex_);
    one_left_ = true;
    changed_.notify_all();
  }

 private:
  void Minimum(absl::Span<int64_t> values) {
    std::unique_lock lock(mutex_);
    const int call = arrivals_++ / ranks_;
    auto& least = least_.try_emplace(call, values.begin(), values.end()).first->second;
    if (least.size() != values.size()) throw std::logic_error("the ranks' calls differ");
    for (size_t i = 0; i < values.size(); ++i) least[i] = std::min(least[i], values[i]);
    changed_.notify_all();
    changed_.wait(lock, [&] { return arrivals_ / ranks_ > call || one_left_; });
    if (arrivals_ / ranks_ == call) throw std::logic_error("a rank left the others waiting");
    absl::c_copy(least, values.begin());
  }

  const int ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int arrivals_ = 0;
  bool one_left_ = false;
  std::map<int, std::vector<int64_t>> least_;
};

// All list the same checkpoints. A rank may lack a snapshot, or have it from another job.
std::vector<Storage> RandomRanks(Random& random) {
  std::vector<Storage> ranks(2 + random() % 3, RandomStorage(random));
  for (Storage& rank : ranks) {
    if (&rank != ranks.data()) rank.plan.Clear();
    for (auto one = rank.saved.begin(); one != rank.saved.end();) {
      if (one->is_snapshot()) one->job_id = random() % 8 / 7;
      one = one->is_snapshot() && random() % 5 == 0 ? rank.saved.erase(one) : one + 1;
    }
    Spoil(rank, random, 6);
  }
  return ranks;
}

using Choice = absl::StatusOr<std::optional<Saved>>;

Choice Choose(Collective& collective, int rank, Storage& storage) {
  const absl::Cleanup leave = [&] { collective.Leave(); };
  StateSearch search = storage.Search();
  const auto open = [&](const RestoreCandidate& one) -> absl::StatusOr<uint64_t> {
    if (storage.Of(one).opens) return storage.Of(one).job_id;
    return storage.Read(one);
  };
  absl::Status agreed = AgreeOnState(collective.Join(rank), search, open,
                                     [&](auto& one) { return storage.Read(one); });
  if (!agreed.ok()) return agreed;
  return search.chosen() ? std::optional(storage.Of(*search.chosen())) : std::nullopt;
}

TEST(Agreement, AllRanksTakeTheNewestStateThatAllCanVerifyOrAllRefuse) {
  Random random(Seed());
  std::set<std::pair<ErrorKind, bool>> endings;
  for (int round = 0; round < 1000 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    std::vector<Storage> ranks = RandomRanks(random);
    Collective collective(static_cast<int>(ranks.size()));
    std::vector<std::shared_future<Choice>> choices(ranks.size());
    for (size_t i = 0; i < ranks.size(); ++i) {
      choices[i] =
          std::async(std::launch::async, Choose, std::ref(collective), i, std::ref(ranks[i]));
    }
    for (const auto& choice : choices) choice.wait();
    const Choice& leaders = choices[0].get();
    const std::optional<Saved> taken = leaders.value_or(std::nullopt);
    endings.emplace(ErrorKindOf(leaders.status()), taken.has_value());

    for (size_t i = 0; i < ranks.size(); ++i) {
      const Choice& own = choices[i].get();
      ASSERT_EQ(own.ok(), leaders.ok());
      if (!own.ok()) continue;
      ASSERT_EQ(own->has_value(), taken.has_value());
      for (const Saved& one : ranks[i].read) {
        if (!IsUnreadCheckpoint(one) ||
            ranks[i].HasGood([&](auto& s) { return SameState(s.id, one.id); }))
          continue;
        EXPECT_TRUE(taken && SameState(taken->id, one.id)) << "went past " << one.name;
      }
      if (!taken) continue;
      EXPECT_TRUE(SameState((*own)->id, taken->id) && (*own)->job_id == taken->job_id);
      EXPECT_EQ((*own)->fault, ErrorKind::kNone);
      EXPECT_TRUE(!ranks[i].read.empty() && ranks[i].read.back().name == (*own)->name);
    }
    EXPECT_FALSE(leaders.ok() && !taken && ranks[0].HasCheckpoints());
    const bool is_final = leaders.ok() || ErrorKindOf(leaders.status()) == ErrorKind::kNoGoodState;
    if (!is_final || (taken && ranks[0].plan.has_older_than())) continue;
    EXPECT_FALSE(ranks[0].HasGood([&](const Saved& better) {
      const auto is_copy = [&](const Saved& one) {
        return SameState(one.id, better.id) && one.job_id == better.job_id;
      };
      return (!taken || Newer(better.id, taken->id)) &&
             absl::c_all_of(ranks, [&](const Storage& rank) { return rank.HasGood(is_copy); });
    }));
  }
  EXPECT_EQ(endings.size(), 6);
}

}  // namespace
}  // namespace relight::test
