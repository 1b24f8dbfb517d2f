// A library to preload, through which a test decides what the disk does. PART is part of a path,
// and the signal files are in the working folder.
//
//   DISK_FULL=PART   while the file "full" exists, writes stop half way with ENOSPC
//   DISK_HOLD=PART   once the run has announced itself, opening makes the file "held", and
//                    waits for the file "go"
//   DISK_KILL=N      SIGKILL at the Nth sync, rename, removal or first write to a file
//   DISK_SLOW=1      a sync takes 10 ms
//   DISK_PAUSE=N     each write to a numbered checkpoint takes N ms
//   DISK_CALLS=1     the file "calls" gets a line for each sync, rename and removal
//   DISK_NAMED=1     there are no files without a name, as on NFS

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

using Path = std::array<char, 4096>;

int plain_open(const char* path, int flags, mode_t mode = 0600) {
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}

Path path_of(int descriptor) {
  Path link{};
  Path path{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
  if (readlink(link.data(), path.data(), path.size() - 1) < 0) path[0] = 0;
  return path;
}

bool matches(const char* setting, const char* path) {
  const char* part = std::getenv(setting);
  return part != nullptr && std::strstr(path, part) != nullptr;
}

void count_moment() {
  static std::atomic<long> moments = 0;
  const char* fatal = std::getenv("DISK_KILL");
  if (fatal != nullptr && ++moments == std::strtol(fatal, nullptr, 10)) kill(getpid(), SIGKILL);
}

void note_call(const char* call, const char* path) {
  count_moment();
  if (std::getenv("DISK_CALLS") == nullptr) return;
  const int calls = plain_open("calls", O_WRONLY | O_CREAT | O_APPEND);
  dprintf(calls, "%s %s\n", call, basename(path));
  close(calls);
}

}  // namespace

// The labels let these differ from the C library's declarations.
extern "C" {
int faulty_open(const char* path, int flags, ...) asm("open");
ssize_t faulty_pwrite(int descriptor, const void* bytes, size_t count, off_t at) asm("pwrite");
int faulty_fsync(int descriptor) asm("fsync");
int faulty_rename(const char* from, const char* to) asm("rename");
int faulty_remove(const char* path) asm("remove");
}
asm(".globl open64, pwrite64\n.set open64, open\n.set pwrite64, pwrite");

int faulty_open(const char* path, int flags, ...) {
  const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  va_list more;
  va_start(more, flags);
  const mode_t mode = (flags & O_CREAT) != 0 || is_nameless ? va_arg(more, mode_t) : 0;
  va_end(more);
  if (is_nameless && std::getenv("DISK_NAMED") != nullptr) {
    errno = EOPNOTSUPP;
    return -1;
  }
  // Standard error is a file, whose offset is 0 until something is printed, or else a pipe.
  if (matches("DISK_HOLD", path) && lseek(STDERR_FILENO, 0, SEEK_CUR) != 0) {
    close(plain_open("held", O_WRONLY | O_CREAT));
    while (access("go", F_OK) != 0) usleep(1000);
  }
  return plain_open(path, flags, mode);
}

ssize_t faulty_pwrite(int descriptor, const void* bytes, size_t count, off_t at) {
  if (matches("DISK_FULL", path_of(descriptor).data()) && access("full", F_OK) == 0) {
    errno = ENOSPC;
    if (count <= 16) return -1;
    count /= 2;
  }
  const char* pause = std::getenv("DISK_PAUSE");
  if (pause != nullptr && std::strstr(path_of(descriptor).data(), "/.step-") != nullptr) {
    usleep(1000 * std::strtol(pause, nullptr, 10));
  }
  const ssize_t written = syscall(SYS_pwrite64, descriptor, bytes, count, at);
  if (at == 0) count_moment();
  return written;
}

int faulty_fsync(int descriptor) {
  note_call("sync", path_of(descriptor).data());
  if (std::getenv("DISK_SLOW") != nullptr) usleep(10'000);
  return 0;  // no test cuts the power, and a real sync is slow
}

int faulty_rename(const char* from, const char* to) {
  note_call("rename", to);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int faulty_remove(const char* path) {
  note_call("remove", path);
  return unlink(path) == 0 || (errno == EISDIR && rmdir(path) == 0) ? 0 : -1;
}
