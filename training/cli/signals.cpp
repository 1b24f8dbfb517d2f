// All that a handler reaches here makes only system calls, and allocates nothing.

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/time.h>
#include <unistd.h>

#include <millrace/base/detail/lease.hpp>
#include <millrace/datasets/net/giving_up.hpp>
#include <millrace/devices/mpi/launcher.hpp>
#include <millrace/training/cli/launch.hpp>
#include <millrace/training/cli/signals.hpp>
#include <millrace/training/cli/terminal.hpp>

namespace millrace::cli {
namespace {

constexpr const char* stopped_training =
    "stopped by a signal before training began; no step is lost, so run the command again";
constexpr const char* stopped_command =
    "stopped by a signal before it was done; run the command again";

std::atomic<bool> has_signal = false;
std::atomic<bool> has_run_to_save = false;
std::atomic<bool> trains = false;
std::atomic<bool> has_peers = false;

void say(std::string_view text) {
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, text.data(), text.size());
}

// No destructor runs, so this removes the hidden files that are open to be renamed when whole. A
// download that can be resumed has another name, and stays.
void remove_partial_files() {
  constexpr int descriptors = 1 << 16;
  for (int descriptor = STDERR_FILENO + 1; descriptor < descriptors; ++descriptor) {
    const int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY) continue;
    std::array<char, 32> link{"/proc/self/fd/"};
    std::to_chars(&link[std::string_view(link.data()).size()], &link.back(), descriptor);
    std::array<char, PATH_MAX> path{};
    if (readlink(link.data(), path.data(), path.size() - 1) < 0) continue;
    std::string_view name = path.data();
    name.remove_prefix(name.rfind('/') + 1);
    if (!name.starts_with('.') || name.find(".partial-") == std::string_view::npos) continue;
    // Another process's is opened to see whether it is abandoned.
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) unlink(path.data());
  }
}

void stop_without_saving() {
  // In case the terminal is stuck, or rank 0 does not answer.
  std::signal(SIGALRM, [](int) { _exit(saved_on_signal); });
  const itimerval deadline{.it_value = {.tv_sec = 1, .tv_usec = 500'000}};
  setitimer(ITIMER_REAL, &deadline, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  const char* message = trains ? stopped_training : stopped_command;
  if (has_peers) return backend::ask_ranks_to_stop(message);
  say(isatty(STDERR_FILENO) != 0 ? "\nmillrace: " : "millrace: ");
  say(message);
  say("\n");
  std::quick_exit(saved_on_signal);
}

// In training, the first signal ends the run after the steps under way. A second Ctrl-C ends it at
// once, which harms nothing: files are replaced whole, and a resume cuts the logs back.
void on_signal(int signal) {
  const bool is_first = !has_signal.exchange(true);
  if (!is_first && signal == SIGINT && has_run_to_save) _exit(128 + SIGINT);
  if (!is_first) return;
  const int cause = errno;
  detail::note_signal_to_stop();
  if (!has_run_to_save) {
    stop_without_saving();
  } else if (leads()) {
    say("\nSaving after the steps under way; Ctrl-C exits at once.\n");
  }
  errno = cause;
}

}  // namespace

void exit_on_signals(bool is_training) {
  trains = is_training;
  has_peers = backend::launched_tasks() > 1;
  std::at_quick_exit(remove_partial_files);
  std::at_quick_exit(detail::Lease::release_all);
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaction(signal, &action, nullptr);
  // Losing the terminal must not lose the run. Under nohup it goes on.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
  if (is_training) std::signal(SIGPIPE, SIG_IGN);
}

void save_on_signals() {
  has_run_to_save = true;
}

bool is_interrupted() {
  return has_signal;
}

}  // namespace millrace::cli
