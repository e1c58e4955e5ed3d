#include "tests/checkpoint/support/colab.h"

#include "tests/support/testing.h"

namespace relight::test {

Colab::Colab() {
  Must(EnsureDirs(disk, kMountPoint));
  Must(EnsureDirs(drive, JoinPath(kMountPoint, "MyDrive")));
  drive.ignores_syncs = true;
  disconnected_.before = [](std::string_view, const std::string& path) {
    return absl::ErrnoToStatus(ENOTCONN, path);
  };
}

void Colab::Replace(Luck luck, std::mt19937_64& random) {
  disk = MemoryFileSystem();
  Must(EnsureDirs(disk, kMountPoint));
  drive.LosePower(luck, random);
  drive_state = Drive::kMounted;
}

int Colab::MakeTwins(const std::string& root, std::mt19937_64& random) {
  int twins = 0;
  const auto sometimes = [&](const std::string& from, const std::string& to) {
    if (!IsWithin(from, root) || from == root || random() % 8 != 0) return;
    Must(EnsureDir(drive, ParentOf(to)));
    if (!drive.Stat(to).ok() && drive.Rename(from, to).ok()) ++twins;
  };
  for (const auto& [path, bytes] : drive.Files()) {
    const size_t dot = path.rfind('.');
    sometimes(path, path + " (1)");
    sometimes(path, path.substr(0, dot) + " (2)" + path.substr(dot));
    if (ParentOf(path) != root) sometimes(path, JoinPath(ParentOf(path) + " (1)", NameOf(path)));
  }
  const std::vector<std::string> folders = drive.Folders();
  for (auto folder = folders.rbegin(); folder != folders.rend(); ++folder) {
    sometimes(*folder, *folder + " (3)");
  }
  return twins;
}

MemoryFileSystem& Colab::For(const std::string& path) {
  if (!IsWithin(path, kMountPoint) || drive_state == Drive::kUnmounted) return disk;
  return drive_state == Drive::kMounted ? drive : disconnected_;
}

}  // namespace relight::test
