#include <algorithm>
#include <csignal>
#include <cstdlib>

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/training/cli/arguments.hpp>
#include <millrace/training/cli/launch.hpp>
#include <millrace/training/cli/signals.hpp>
#include <millrace/training/cli/terminal.hpp>
#include <millrace/training/detail/shortage.hpp>

namespace millrace {
namespace {

// Else the next file to be opened takes a closed one's number, and what is printed goes into it.
// These are opened for reading, so that printing fails as before.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

// By default glibc hands image-sized blocks back to the kernel, and faults each page in again.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // Each thread's arena reserves 64 MiB of addresses, which `ulimit -v` counts.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<rlim_t>(limit.rlim_cur >> 30U, 1, 1024)));
  }
#endif
}

int run_command(const detail::Words& words, const std::vector<App>& apps,
                const std::vector<Command>& commands) {
  cli::Arguments arguments = cli::parse_arguments(words, apps, commands);
  if (arguments.command == nullptr) {
    print_output(arguments.text);
    return cli::done;
  }
  if (!arguments.command->on_all_ranks && !cli::works_alone()) return cli::done;
  arguments.typed.options.on_hang = cli::exit_on_hang;
  return arguments.command->run(arguments.typed);
}

}  // namespace

void print_output(std::string_view text) {
  if (cli::leads() && !cli::try_to_print(text)) throw Error("cannot write to standard output");
}

int main(int count, char** words, const std::vector<App>& apps, std::vector<Command> commands) {
  detail::end_on_shortage(cli::exit_on_hang);
  keep_freed_memory();
  // OpenCV brings OpenBLAS, which no decoder uses. It would start a thread for each core, and raise
  // SIGINT if it cannot.
  setenv("OPENBLAS_NUM_THREADS", "1", 0);
  occupy_closed_streams();
  // Past `ulimit -f` a write then fails, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  const detail::Words given(words + 1, words + count);
  // Ranks can take a while to meet, and a pre-emption meanwhile must still end with status 75.
  cli::exit_on_signals(!given.empty() && given[0] == "train");
  try {
    cli::meet_ranks(given);
    const std::vector<Command> of_apps = cli::commands_of(apps);
    commands.insert(commands.begin(), of_apps.begin(), of_apps.end());
    return run_command(given, apps, commands);
  } catch (const std::exception&) {
    return cli::report_error(std::current_exception());
  }
}

}  // namespace millrace
