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
//   DISK_FAIL=PART   opening and reading fail with the error DISK_ERRNO; with DISK_FAIL_AT=N, only
//                    the Nth such call does
//   DISK_READS=PART  the file "reads" gets a line with the size of each pread
//   DISK_LOCKS=N     flock fails with the error N, or with 0 succeeds and keeps nobody out
//   DISK_HOST=NAME   the process is on another host
//   DISK_NFS=1       every file system says that it is NFS
//   DISK_HURRY=1     sleeps take no time

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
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

long number_in(const char* setting) {
  const char* text = std::getenv(setting);
  return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
}

bool fails(const char* path) {
  static std::atomic<long> calls = 0;
  if (!matches("DISK_FAIL", path)) return false;
  if (const long only = number_in("DISK_FAIL_AT"); only != 0 && ++calls != only) return false;
  errno = static_cast<int>(number_in("DISK_ERRNO"));
  return true;
}

void count_moment() {
  static std::atomic<long> moments = 0;
  if (++moments == number_in("DISK_KILL")) kill(getpid(), SIGKILL);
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
ssize_t faulty_pread(int descriptor, void* bytes, size_t count, off_t at) asm("pread");
void* faulty_fdopendir(int descriptor) asm("fdopendir");
int faulty_flock(int descriptor, int operation) asm("flock");
int faulty_gethostname(char* name, size_t size) asm("gethostname");
int faulty_statfs(const char* path, long* type_and_more) asm("statfs");
int faulty_nanosleep(const timespec* time, timespec* left) asm("nanosleep");
}
asm(".globl open64, pwrite64\n.set open64, open\n.set pwrite64, pwrite");
asm(".globl pread64\n.set pread64, pread");
asm(".globl statfs64\n.set statfs64, statfs");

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
  if (fails(path)) return -1;
  if (std::getenv("DISK_HOST") != nullptr && std::strstr(path, "/boot_id") != nullptr) {
    path = "/dev/null";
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

ssize_t faulty_pread(int descriptor, void* bytes, size_t count, off_t at) {
  if (std::getenv("DISK_FAIL") != nullptr && fails(path_of(descriptor).data())) return -1;
  if (std::getenv("DISK_READS") != nullptr && matches("DISK_READS", path_of(descriptor).data())) {
    const int reads = plain_open("reads", O_WRONLY | O_CREAT | O_APPEND);
    dprintf(reads, "%zu\n", count);
    close(reads);
  }
  return syscall(SYS_pread64, descriptor, bytes, count, at);
}

void* faulty_fdopendir(int descriptor) {
  if (fails(path_of(descriptor).data())) return nullptr;
  return reinterpret_cast<void* (*)(int)>(dlsym(RTLD_NEXT, "fdopendir"))(descriptor);
}

int faulty_flock(int descriptor, int operation) {
  if (std::getenv("DISK_LOCKS") == nullptr) {
    return static_cast<int>(syscall(SYS_flock, descriptor, operation));
  }
  errno = static_cast<int>(number_in("DISK_LOCKS"));
  return errno == 0 ? 0 : -1;
}

int faulty_gethostname(char* name, size_t size) {
  utsname real{};
  uname(&real);
  const char* other = std::getenv("DISK_HOST");
  std::snprintf(name, size, "%s", other != nullptr ? other : real.nodename);
  return 0;
}

int faulty_statfs(const char* path, long* type_and_more) {
  const auto result = static_cast<int>(syscall(SYS_statfs, path, type_and_more));
  if (result == 0 && std::getenv("DISK_NFS") != nullptr) *type_and_more = NFS_SUPER_MAGIC;
  return result;
}

int faulty_nanosleep(const timespec* time, timespec* left) {
  if (std::getenv("DISK_HURRY") != nullptr) return 0;
  return static_cast<int>(syscall(SYS_nanosleep, time, left));
}
