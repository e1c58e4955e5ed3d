// The changes that a command has made to the file system, kept in a folder:
//
//   FOLDER/files/PATH   what the command sees at the absolute PATH, in place of the real file
//   FOLDER/removed      paths, each ended by a zero byte, whose real file no longer shows through
//
// Before a changed directory is listed, each real entry gets an empty placeholder beside the
// changed ones. A placeholder stands for the real file, and is never opened.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "recovery/overlay/overlay.h"

namespace relight::overlay {

// What a system call is about to do with a path. The first three change nothing.
enum class Use { kLook, kEnter, kRead, kChange, kOverwrite, kCreate, kRemove, kMove };

struct Redirection {
  int error = 0;     // The call must fail with this errno.
  std::string path;  // It must use this path. Empty: its own is right.
};

class Layer {
 public:
  // Makes the folder if need be. Returns an errno.
  static int Prepare(const std::string& folder);

  explicit Layer(const Overlay& overlay);

  // Makes ready what `use` needs. `path` is absolute, and `follow` is about its last link.
  Redirection Redirect(std::string_view path, Use use, bool follow);

  // Whether `path`, as the kernel names an open file, is one that must not change.
  bool Protects(const std::string& path) const;

 private:
  enum class Place { kNowhere, kRemoved, kReal, kLayer, kBoth /* A directory. */ };
  struct Entry {
    std::string path;  // As the command sees it, with no link or dot in it.
    Place place;
    mode_t mode;
  };
  struct Resolved {
    Entry entry;
    int error = 0;
    bool differs = false;  // The kernel would not find the same entry by itself.
  };

  std::string InLayer(const std::string& path) const { return files_ + path; }
  Entry Find(const std::string& path) const;
  Resolved Resolve(std::string_view path, bool follow) const;
  bool IsReallyWritten(const Entry& entry, Use use) const;

  // Each returns an errno.
  int PrepareChange(const Entry& entry, Use use);
  int Copy(const Entry& entry, bool with_contents);
  int CopyTree(const Entry& entry);
  int AddPlaceholder(const Entry& entry);
  int AddPlaceholders(const std::string& directory);
  int HideRealFile(const std::string& path);

  std::string files_;
  std::string removed_path_;
  std::vector<std::string> writable_;
  std::set<std::string> removed_;
};

}  // namespace relight::overlay
