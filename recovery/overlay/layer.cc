#include "recovery/overlay/layer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <fstream>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/unique_fd.h"

namespace relight::overlay {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;
constexpr mode_t kPlaceholderMode = S_ISVTX | S_IRWXU;  // One that programs have no use for.

int ErrorOf(int result) { return result < 0 ? errno : 0; }

bool IsWithin(std::string_view path, std::string_view folder) {
  return absl::StartsWith(path, folder) &&
         (path.size() == folder.size() || path[folder.size()] == '/');
}

bool IsTheKernels(std::string_view path) {
  return IsWithin(path, "/proc") || IsWithin(path, "/sys");
}

// The root is "".
std::string Parent(const std::string& path) { return path.substr(0, path.rfind('/')); }

// Zero if nothing is there.
mode_t ModeOf(const std::string& path) {
  struct stat info{};
  return lstat(path.empty() ? "/" : path.c_str(), &info) == 0 ? info.st_mode : 0;
}

bool IsPlaceholder(mode_t mode) { return (mode & (S_ISVTX | ACCESSPERMS)) == kPlaceholderMode; }

std::vector<std::string> NamesIn(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(directory + "/", error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

std::string Canonical(const std::string& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

}  // namespace

int Layer::Prepare(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder + "/files", error);
  return error ? error.value() : ErrorOf(chmod(folder.c_str(), S_IRWXU));
}

Layer::Layer(const Overlay& overlay)
    : files_(Canonical(overlay.folder) + "/files"), removed_path_(overlay.folder + "/removed") {
  umask(0);
  for (const std::string& folder : overlay.writable) writable_.push_back(Canonical(folder));
  std::ifstream removed(removed_path_);
  for (std::string path; std::getline(removed, path, '\0');) removed_.insert(path);
}

Layer::Entry Layer::Find(const std::string& path) const {
  const mode_t ours = ModeOf(InLayer(path));
  if (ours != 0 && !IsPlaceholder(ours)) {
    return {path, S_ISDIR(ours) && S_ISDIR(ModeOf(path)) ? Place::kBoth : Place::kLayer, ours};
  }
  if (ours == 0 && removed_.count(path) > 0) return {path, Place::kRemoved, 0};
  const mode_t real = ModeOf(path);
  return {path, real != 0 ? Place::kReal : Place::kNowhere, real};
}

Layer::Resolved Layer::Resolve(std::string_view path, bool follow) const {
  Resolved at{Find("")};
  std::deque<std::string> rest;
  const auto go_on_with = [&](std::string_view more) {
    // The kernel gives such names to the layer's directories, as in getcwd.
    if (IsWithin(more, files_)) {
      more.remove_prefix(files_.size());
      at.differs = true;
    }
    const std::vector<std::string> names = absl::StrSplit(more, '/', absl::SkipEmpty());
    rest.insert(rest.begin(), names.begin(), names.end());
  };
  go_on_with(path);
  for (int links = 0; !rest.empty();) {
    if (!S_ISDIR(at.entry.mode))
      return {at.entry, at.entry.mode == 0 ? ENOENT : ENOTDIR, at.differs};
    const std::string directory = at.entry.path;
    const std::string name = std::move(rest.front());
    rest.pop_front();
    if (name == ".") continue;
    const std::string next = name == ".." ? Parent(directory) : absl::StrCat(directory, "/", name);
    if (IsTheKernels(next)) {  // Its links mean something else in each process.
      rest.push_front(next);
      return {{absl::StrJoin(rest, "/"), Place::kReal, 0}, 0, at.differs};
    }
    at.entry = Find(next);
    const bool ours = at.entry.place == Place::kLayer;
    at.differs |= ours || at.entry.place == Place::kRemoved;
    if (!S_ISLNK(at.entry.mode) || (rest.empty() && !follow)) continue;

    std::error_code error;
    const std::string target = fs::read_symlink(ours ? InLayer(next) : next, error);
    if (error || ++links > kMostLinks) return {at.entry, error ? error.value() : ELOOP, at.differs};
    at.entry = Find(target.front() == '/' ? "" : directory);
    go_on_with(target);
  }
  return at;
}

bool Layer::IsReallyWritten(const Entry& entry, Use use) const {
  if (entry.place != Place::kReal && entry.place != Place::kNowhere) return false;
  const mode_t mode = entry.mode;
  const bool device_or_pipe = mode != 0 && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode);
  const bool shared_memory = Parent(entry.path) == "/dev/shm" && !S_ISDIR(mode);
  return (device_or_pipe && use <= Use::kOverwrite) || shared_memory || IsTheKernels(entry.path) ||
         absl::c_any_of(writable_,
                        [&](const auto& folder) { return IsWithin(entry.path, folder); });
}

bool Layer::Protects(const std::string& path) const {
  const Entry entry{path, Place::kReal, ModeOf(path)};
  return absl::StartsWith(path, "/") && entry.mode != 0 && !IsWithin(path, files_) &&
         !IsReallyWritten(entry, Use::kChange);
}

Redirection Layer::Redirect(std::string_view path, Use use, bool follow) {
  const std::string slash = absl::EndsWith(path, "/") ? "/" : "";
  const bool reads = use <= Use::kRead;
  const auto [entry, error, differs] = Resolve(path, follow || (reads && !slash.empty()));
  if (error != 0) return {reads && !differs ? 0 : error, ""};

  Redirection real{0, !differs ? "" : entry.path.empty() ? "/" : entry.path + slash};
  Redirection ours{0, InLayer(entry.path) + slash};
  if (IsReallyWritten(entry, use)) return real;
  if (!reads) return {PrepareChange(entry, use), ours.path};
  if (entry.place == Place::kReal || entry.place == Place::kNowhere) return real;
  if (entry.place != Place::kBoth || use == Use::kLook) return ours;
  return use == Use::kEnter ? real : Redirection{AddPlaceholders(entry.path), ours.path};
}

int Layer::PrepareChange(const Entry& entry, Use use) {
  if (use == Use::kCreate && entry.mode != 0) return EEXIST;
  if (entry.mode == 0) {
    std::remove(InLayer(entry.path).c_str());  // The placeholder of a file that has gone since.
    return Copy(Find(Parent(entry.path)), /*with_contents=*/false);
  }
  if (use == Use::kMove) return CopyTree(entry);
  if (use != Use::kRemove) return Copy(entry, /*with_contents=*/use == Use::kChange);

  // The call then removes a placeholder, or finds the directory not empty.
  const bool directory = S_ISDIR(entry.mode);
  int error = Copy(directory ? entry : Find(Parent(entry.path)), /*with_contents=*/false);
  if (error == 0) error = directory ? AddPlaceholders(entry.path) : AddPlaceholder(entry);
  return error != 0 ? error : HideRealFile(entry.path);
}

int Layer::Copy(const Entry& entry, bool with_contents) {
  if (entry.place != Place::kReal) return 0;
  if (const int error = Copy(Find(Parent(entry.path)), false)) return error;
  const std::string copy = InLayer(entry.path);
  const mode_t mode = entry.mode & ACCESSPERMS;
  std::remove(copy.c_str());  // Its placeholder.
  if (S_ISDIR(entry.mode)) return ErrorOf(mkdir(copy.c_str(), mode | S_IRWXU));
  if (!S_ISREG(entry.mode)) return AddPlaceholder(entry);
  if (!with_contents) return ErrorOf(UniqueFd(creat(copy.c_str(), mode)).get());

  std::error_code error;
  if (fs::copy_file(entry.path, copy, error)) {
    fs::last_write_time(copy, fs::last_write_time(entry.path, error), error);
    return 0;
  }
  std::remove(copy.c_str());
  AddPlaceholder(entry);
  return error.value();
}

// A placeholder must not move, since it stands for the real file of its own path.
int Layer::CopyTree(const Entry& entry) {
  if (const int error = Copy(entry, /*with_contents=*/true)) return error;
  if (S_ISDIR(entry.mode) && entry.place != Place::kLayer) {
    for (const std::string& name : NamesIn(entry.path)) {
      if (const int error = CopyTree(Find(absl::StrCat(entry.path, "/", name)))) return error;
    }
  }
  return HideRealFile(entry.path);
}

int Layer::AddPlaceholder(const Entry& entry) {
  const std::string path = InLayer(entry.path);
  if (entry.place != Place::kReal || ModeOf(path) != 0) return 0;
  if (S_ISDIR(entry.mode)) return ErrorOf(mkdir(path.c_str(), kPlaceholderMode));
  if (!S_ISLNK(entry.mode)) return ErrorOf(UniqueFd(creat(path.c_str(), kPlaceholderMode)).get());
  std::error_code error;
  fs::copy_symlink(entry.path, path, error);  // It has no mode to be known by.
  return error.value();
}

int Layer::AddPlaceholders(const std::string& directory) {
  for (const std::string& name : NamesIn(directory)) {
    if (const int error = AddPlaceholder(Find(absl::StrCat(directory, "/", name)))) return error;
  }
  return 0;
}

int Layer::HideRealFile(const std::string& path) {
  if (ModeOf(path) == 0 || !removed_.insert(path).second) return 0;
  return std::ofstream(removed_path_, std::ios::app) << path << '\0' << std::flush ? 0 : ENOSPC;
}

}  // namespace relight::overlay
