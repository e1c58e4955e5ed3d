#include "tests/checkpoint/support/memory_file_system.h"

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"

namespace relight::test {

struct MemoryFileSystem::Node {
  bool is_directory = false;
  std::string bytes, lasting_bytes;
  std::map<std::string, NodePtr> names, lasting_names;
  absl::Duration modified;
  std::weak_ptr<int> lock;
};

class MemoryFileSystem::Readable final : public ReadableFile {
 public:
  Readable(MemoryFileSystem& fs, NodePtr node, std::string path)
      : fs_(fs), node_(std::move(node)), path_(std::move(path)), size_(node_->bytes.size()) {}
  uint64_t size() const override { return size_; }
  absl::Status Read(uint64_t offset, absl::Span<char> into) override {
    RETURN_IF_ERROR(fs_.Before("read", path_));
    if (offset + into.size() > node_->bytes.size()) return absl::DataLossError(path_ + " ends");
    node_->bytes.copy(into.data(), into.size(), offset);
    return absl::OkStatus();
  }

 private:
  MemoryFileSystem& fs_;
  NodePtr node_;
  std::string path_;
  uint64_t size_;
};

class MemoryFileSystem::Writable final : public WritableFile {
 public:
  Writable(MemoryFileSystem& fs, NodePtr node, std::string path)
      : fs_(fs), node_(std::move(node)), path_(std::move(path)) {}
  absl::Status Append(std::string_view bytes) override {
    absl::Status status = fs_.Before("append", path_);
    node_->bytes += status.ok() ? bytes : bytes.substr(0, bytes.size() / 2);
    return status;
  }
  absl::Status SyncAndClose() override {
    RETURN_IF_ERROR(fs_.Before("sync", path_));
    if (!fs_.ignores_syncs) node_->lasting_bytes = node_->bytes;
    return absl::OkStatus();
  }

 private:
  MemoryFileSystem& fs_;
  NodePtr node_;
  std::string path_;
};

namespace {

struct HeldLock final : FileLock {
  std::shared_ptr<int> token = std::make_shared<int>();
};

void Tear(std::string& bytes, std::mt19937_64& random) {
  const size_t whole = bytes.size();
  bytes.resize(random() % (whole + 1));
  if (random() % 2 == 0) bytes.resize(whole);
}

}  // namespace

MemoryFileSystem::MemoryFileSystem() : root_(std::make_shared<Node>()) {
  root_->is_directory = true;
}

void MemoryFileSystem::LosePower(Luck luck, std::mt19937_64& random) {
  const auto lucky = [&] {
    return luck == Luck::kRandom ? random() % 2 == 0 : luck == Luck::kAllKept;
  };
  MakeLast([&](const Change&) { return lucky(); });
  unsynced_.clear();
  before = nullptr;
  Walk(root_, "/", [&](Node& node, const std::string&) {
    node.names = node.lasting_names;
    node.lock.reset();
    if (node.bytes == node.lasting_bytes) return;
    if (!lucky()) {
      node.bytes = node.lasting_bytes;
    } else if (!lucky()) {
      Tear(node.bytes, random);
    }
    node.lasting_bytes = node.bytes;
  });
}

void MemoryFileSystem::Wait(absl::Duration time, absl::Duration lasts_after) {
  clock_ += time;
  MakeLast([&](const Change& change) { return clock_ - change.at >= lasts_after; });
  Walk(root_, "/", [&](Node& node, const std::string&) {
    if (clock_ - node.modified >= lasts_after) node.lasting_bytes = node.bytes;
  });
}

std::map<std::string, std::string> MemoryFileSystem::Files() const {
  std::map<std::string, std::string> files;
  Walk(root_, "/", [&](Node& node, const std::string& path) {
    if (!node.is_directory) files[path] = node.bytes;
  });
  return files;
}

std::vector<std::string> MemoryFileSystem::Folders() const {
  std::vector<std::string> folders;
  Walk(root_, "/", [&](Node& node, const std::string& path) {
    if (node.is_directory) folders.push_back(path);
  });
  return folders;
}

std::string& MemoryFileSystem::Bytes(const std::string& path) {
  const NodePtr node = Find(path);
  if (!node) throw std::runtime_error(path + " does not exist");
  return node->bytes;
}

absl::StatusOr<std::unique_ptr<ReadableFile>> MemoryFileSystem::Open(const std::string& path) {
  ASSIGN_OR_RETURN(NodePtr node, Get("open", path));
  return std::make_unique<Readable>(*this, std::move(node), path);
}

absl::StatusOr<std::unique_ptr<WritableFile>> MemoryFileSystem::Create(const std::string& path,
                                                                       uint64_t) {
  RETURN_IF_ERROR(Before("create", path));
  NodePtr node = Find(path);
  if (!node) {
    ASSIGN_OR_RETURN(node, Add(path, false));
  }
  node->bytes.clear();
  node->modified = clock_;
  return std::make_unique<Writable>(*this, std::move(node), path);
}

absl::StatusOr<FileInfo> MemoryFileSystem::Stat(const std::string& path) {
  ASSIGN_OR_RETURN(const NodePtr node, Get("stat", path));
  return FileInfo{node->is_directory, false, node->bytes.size(),
                  absl::ToUnixMillis(created_ - (clock_ - node->modified))};
}

absl::StatusOr<std::vector<std::string>> MemoryFileSystem::List(const std::string& dir) {
  ASSIGN_OR_RETURN(const NodePtr node, Get("list", dir));
  if (!node->is_directory) return absl::ErrnoToStatus(ENOTDIR, dir);
  std::vector<std::string> names;
  names.reserve(node->names.size());
  for (const auto& name : node->names) names.push_back(name.first);
  return names;
}

absl::Status MemoryFileSystem::MakeDir(const std::string& dir) {
  RETURN_IF_ERROR(Before("mkdir", dir));
  return Find(dir) ? absl::ErrnoToStatus(EEXIST, dir) : Add(dir, true).status();
}

absl::Status MemoryFileSystem::Rename(const std::string& from, const std::string& to) {
  ASSIGN_OR_RETURN(const NodePtr node, Get("rename", from));
  if (!Find(ParentOf(to))) return absl::ErrnoToStatus(ENOENT, to);
  if (Find(to) && !Find(to)->names.empty()) return absl::ErrnoToStatus(ENOTEMPTY, to);
  Apply({{Find(ParentOf(from)), NameOf(from), nullptr}, {Find(ParentOf(to)), NameOf(to), node}});
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::Remove(const std::string& path) {
  ASSIGN_OR_RETURN(const NodePtr node, Get("remove", path));
  if (!node->names.empty()) return absl::ErrnoToStatus(ENOTEMPTY, path);
  trashed_bytes_ += node->bytes.size();
  Apply({{Find(ParentOf(path)), NameOf(path), nullptr}});
  return absl::OkStatus();
}

absl::Status MemoryFileSystem::SyncDir(const std::string& dir) {
  ASSIGN_OR_RETURN(const NodePtr node, Get("syncdir", dir));
  MakeLast([&](const Change& change) {
    return !ignores_syncs && std::any_of(change.links.begin(), change.links.end(),
                                         [&](const Link& link) { return link.dir == node; });
  });
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<FileLock>> MemoryFileSystem::TryLock(const std::string& path) {
  ASSIGN_OR_RETURN(const bool held, IsLocked(path));
  if (held) return absl::UnavailableError(path + " is locked");
  RETURN_IF_ERROR(Create(path, 0).status());
  auto lock = std::make_unique<HeldLock>();
  Find(path)->lock = lock->token;
  return lock;
}

absl::StatusOr<bool> MemoryFileSystem::IsLocked(const std::string& path) {
  if (!has_locks) return absl::UnimplementedError("no locks");
  return Find(path) && !Find(path)->lock.expired();
}

absl::Status MemoryFileSystem::Before(std::string_view operation, const std::string& path) const {
  return before ? before(operation, path) : absl::OkStatus();
}

MemoryFileSystem::NodePtr MemoryFileSystem::Find(const std::string& path) const {
  NodePtr node = root_;
  for (const std::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    const auto found = node->names.find(std::string(name));
    if (found == node->names.end()) return nullptr;
    node = found->second;
  }
  return node;
}

absl::StatusOr<MemoryFileSystem::NodePtr> MemoryFileSystem::Get(std::string_view operation,
                                                                const std::string& path) const {
  RETURN_IF_ERROR(Before(operation, path));
  if (NodePtr node = Find(path)) return node;
  return absl::ErrnoToStatus(ENOENT, path);
}

absl::StatusOr<MemoryFileSystem::NodePtr> MemoryFileSystem::Add(const std::string& path,
                                                                bool is_directory) {
  const NodePtr dir = Find(ParentOf(path));
  if (!dir || !dir->is_directory) return absl::ErrnoToStatus(ENOENT, path);
  auto node = std::make_shared<Node>();
  node->is_directory = is_directory;
  Apply({{dir, NameOf(path), node}});
  return node;
}

void MemoryFileSystem::Apply(std::vector<Link> links) {
  for (const Link& link : links) {
    link.dir->names[link.name] = link.node;
    if (!link.node) link.dir->names.erase(link.name);
  }
  unsynced_.push_back({std::move(links), clock_});
}

void MemoryFileSystem::MakeLast(const std::function<bool(const Change&)>& chosen) {
  for (Change& change : std::exchange(unsynced_, {})) {
    if (!chosen(change)) {
      unsynced_.push_back(std::move(change));
      continue;
    }
    for (const Link& link : change.links) {
      link.dir->lasting_names[link.name] = link.node;
      if (!link.node) link.dir->lasting_names.erase(link.name);
    }
  }
}

void MemoryFileSystem::Walk(const NodePtr& node, const std::string& path,
                            const std::function<void(Node&, const std::string&)>& visit) const {
  visit(*node, path);
  for (const auto& [name, child] : node->names) Walk(child, JoinPath(path, name), visit);
}

}  // namespace relight::test
