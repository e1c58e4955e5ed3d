#include "recovery/overlay/calls.h"

#include <sys/syscall.h>

namespace relight::overlay {

const std::map<int, std::vector<FileArgument>>& Calls() {
  constexpr int kNone = FileArgument::kNone;
  constexpr auto kFollowed = FileArgument::kFollowed;
  constexpr auto kLink = FileArgument::kNotFollowed;
  constexpr int kFaccessat2 = 439;  // Newer than the headers that we build with.
  static const auto* const calls = new std::map<int, std::vector<FileArgument>>{
      {SYS_open, {{kNone, 0, Use::kRead, FileArgument::kOpened, 1}}},
      {SYS_openat, {{0, 1, Use::kRead, FileArgument::kOpened, 2}}},
      {SYS_creat, {{kNone, 0, Use::kOverwrite}}},
      {SYS_bind, {{kNone, 1, Use::kCreate, FileArgument::kSocket}}},
      {SYS_connect, {{kNone, 1, Use::kLook, FileArgument::kSocket}}},

      {SYS_stat, {{kNone, 0, Use::kLook}}},
      {SYS_lstat, {{kNone, 0, Use::kLook, kLink}}},
      {SYS_newfstatat, {{0, 1, Use::kLook, kFollowed, 3}}},
      {SYS_statx, {{0, 1, Use::kLook, kFollowed, 2}}},
      {SYS_access, {{kNone, 0, Use::kLook}}},
      {SYS_faccessat, {{0, 1, Use::kLook}}},
      {kFaccessat2, {{0, 1, Use::kLook, kFollowed, 3}}},
      {SYS_readlink, {{kNone, 0, Use::kLook, kLink}}},
      {SYS_readlinkat, {{0, 1, Use::kLook, kLink}}},
      {SYS_getxattr, {{kNone, 0, Use::kLook}}},
      {SYS_lgetxattr, {{kNone, 0, Use::kLook, kLink}}},
      {SYS_listxattr, {{kNone, 0, Use::kLook}}},
      {SYS_llistxattr, {{kNone, 0, Use::kLook, kLink}}},
      {SYS_inotify_add_watch, {{kNone, 1, Use::kLook}}},
      {SYS_execve, {{kNone, 0, Use::kLook}}},
      {SYS_execveat, {{0, 1, Use::kLook, kFollowed, 4}}},
      {SYS_chdir, {{kNone, 0, Use::kEnter}}},
      {SYS_statfs, {{kNone, 0, Use::kEnter}}},

      {SYS_truncate, {{kNone, 0, Use::kChange}}},
      {SYS_chmod, {{kNone, 0, Use::kChange}}},
      {SYS_fchmod, {{0, kNone, Use::kChange}}},
      {SYS_fchmodat, {{0, 1, Use::kChange}}},
      {SYS_chown, {{kNone, 0, Use::kChange}}},
      {SYS_lchown, {{kNone, 0, Use::kChange, kLink}}},
      {SYS_fchown, {{0, kNone, Use::kChange}}},
      {SYS_fchownat, {{0, 1, Use::kChange, kFollowed, 4}}},
      {SYS_utime, {{kNone, 0, Use::kChange}}},
      {SYS_utimes, {{kNone, 0, Use::kChange}}},
      {SYS_futimesat, {{0, 1, Use::kChange}}},
      {SYS_utimensat, {{0, 1, Use::kChange, kFollowed, 3}}},
      {SYS_setxattr, {{kNone, 0, Use::kChange}}},
      {SYS_lsetxattr, {{kNone, 0, Use::kChange, kLink}}},
      {SYS_fsetxattr, {{0, kNone, Use::kChange}}},
      {SYS_removexattr, {{kNone, 0, Use::kChange}}},
      {SYS_lremovexattr, {{kNone, 0, Use::kChange, kLink}}},
      {SYS_fremovexattr, {{0, kNone, Use::kChange}}},

      {SYS_mkdir, {{kNone, 0, Use::kCreate, kLink}}},
      {SYS_mkdirat, {{0, 1, Use::kCreate, kLink}}},
      {SYS_mknod, {{kNone, 0, Use::kCreate, kLink}}},
      {SYS_mknodat, {{0, 1, Use::kCreate, kLink}}},
      {SYS_symlink, {{kNone, 1, Use::kCreate, kLink}}},
      {SYS_symlinkat, {{1, 2, Use::kCreate, kLink}}},
      {SYS_link, {{kNone, 0, Use::kChange, kLink}, {kNone, 1, Use::kCreate, kLink}}},
      {SYS_linkat, {{0, 1, Use::kChange, kLink, 4}, {2, 3, Use::kCreate, kLink}}},

      {SYS_unlink, {{kNone, 0, Use::kRemove, kLink}}},
      {SYS_unlinkat, {{0, 1, Use::kRemove, kLink}}},
      {SYS_rmdir, {{kNone, 0, Use::kRemove, kLink}}},
      {SYS_rename, {{kNone, 0, Use::kMove, kLink}, {kNone, 1, Use::kRemove, kLink}}},
      {SYS_renameat, {{0, 1, Use::kMove, kLink}, {2, 3, Use::kRemove, kLink}}},
      // It can also exchange the two.
      {SYS_renameat2, {{0, 1, Use::kMove, kLink}, {2, 3, Use::kMove, kLink}}},
  };
  return *calls;
}

}  // namespace relight::overlay
