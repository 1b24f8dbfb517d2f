#include <atomic>
#include <cerrno>
#include <csignal>
#include <format>
#include <fstream>
#include <iostream>

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <millrace/apps/cli/arguments.hpp>
#include <millrace/apps/cli/rank_notices.hpp>
#include <millrace/apps/doctor.hpp>
#include <millrace/apps/inference.hpp>
#include <millrace/apps/train.hpp>
#include <millrace/devices/error.hpp>
#include <millrace/stages/run_folder.hpp>

namespace millrace::cli {
namespace {

enum ExitStatus : std::uint8_t { done = 0, failed = 1, wrong_input = 2, saved_on_signal = 75 };

std::atomic<bool> is_interrupted = false;
/// Set once this process has met others under a launcher.
std::atomic<Ranks*> peers = nullptr;

/// Only rank 0 prints.
bool leads() {
  const Ranks* ranks = peers;
  return ranks == nullptr || ranks->rank() == 0;
}

// The first signal ends the run after the steps under way. A second Ctrl-C ends it at once, which
// harms nothing: files are replaced whole, and a resume cuts the logs back.
void on_signal(int signal) {
  const bool is_first = !is_interrupted.exchange(true);
  if (!is_first && signal == SIGINT) _exit(128 + SIGINT);
  if (!is_first || !leads()) return;
  constexpr std::string_view text = "\nSaving after the steps under way; Ctrl-C exits at once.\n";
  const int cause = errno;
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, text.data(), text.size());
  errno = cause;
}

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
#endif
}

ExitStatus report(const std::exception_ptr& error) {
  const ExitStatus status = is_caused_by<InputError>(error) ? wrong_input : failed;
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    if (Ranks* ranks = peers) ranks->abort(known.what(), status);
    std::cerr << "millrace: " << known.what() << '\n';
  }
  return status;
}

// Destructors would wait for the stuck thread, and what is stuck may be the terminal.
[[noreturn]] void exit_on_hang(const std::exception_ptr& error) {
  const unsigned seconds_to_print = peers == nullptr ? 5 : 25;  // ranks wait for rank 0
  std::signal(SIGALRM, [](int) { _exit(failed); });
  alarm(seconds_to_print);
  if (isatty(STDERR_FILENO) != 0) std::cerr << '\n';  // after the progress line
  _exit(report(error));
}

void save_on_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaction(signal, &action, nullptr);
  // Losing the terminal must not lose the run. Under nohup it goes on.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

ExitStatus run_training(Arguments& arguments) {
  arguments.train.is_interrupted = [] { return is_interrupted.load(); };

  const Summary summary = train(arguments.train);
  if (leads()) {
    (arguments.json ? std::cerr : std::cout) << to_text(summary);
    if (arguments.json) std::cout << std::ifstream(RunFolder(summary.folder).summary()).rdbuf();
  }
  return summary.status == Status::interrupted ? saved_on_signal : done;
}

void run_generation(Arguments& arguments) {
  if (!arguments.json) {
    arguments.generating.on_text = [](std::string_view text) { std::cout << text << std::flush; };
  }
  const Generation generation = generate(arguments.generating);
  std::cout << (arguments.json ? to_json(generation) : "\n") << std::flush;
  notice(
      std::format("Generated {} tokens in {:.4f} s.", generation.ids.size(), generation.seconds));
}

void meet_ranks(const Words& words) {
  const std::shared_ptr<Ranks> ranks = launched_ranks();
  if (ranks->size() == 1) return;
  peers = ranks.get();
  print_notices_on_rank_0(ranks);
  const std::string command = words.empty() ? "" : words[0];
  if (const std::string first = ranks->broadcast(command, 0); command != first) {
    throw InputError(std::format("the command is '{}' here, but '{}' on rank 0", command, first));
  }
  ranks->barrier();
}

bool takes_all_ranks(const Arguments& arguments) {
  const Command command = arguments.command;
  return command == Command::train || command == Command::profile || command == Command::doctor ||
         (command == Command::eval && arguments.use.probabilities.empty() &&
          arguments.use.mistakes.empty());
}

ExitStatus run(Arguments arguments) {
  if (peers != nullptr && !takes_all_ranks(arguments)) {
    if (!leads()) return done;
    if (arguments.command != Command::print) {
      notice("Rank 0 does this alone; with MILLRACE_MPI=0, each task works by itself.");
    }
  }
  const auto print = [&](const auto& result) {
    if (leads()) std::cout << (arguments.json ? to_json(result) : to_text(result));
  };
  arguments.train.on_hang = exit_on_hang;
  ExitStatus status = done;
  switch (arguments.command) {
    case Command::print:
      std::cout << arguments.text;
      break;
    case Command::train:
      return run_training(arguments);
    case Command::inspect: {
      const DataDescription description = inspect(arguments.train);
      std::cout << (arguments.json ? to_json(description) : to_text(description, 1000));
      break;
    }
    case Command::eval:
      print(evaluate(arguments.use));
      break;
    case Command::predict:
      print(predict(arguments.use, arguments.files));
      break;
    case Command::generate:
      run_generation(arguments);
      break;
    case Command::tokenize:
      print(tokenize(arguments.tokenizing));
      break;
    case Command::export_model:
      export_model(arguments.exporting);
      break;
    case Command::profile: {
      const Summary summary = profile(arguments.train, arguments.profiling);
      if (leads()) std::cout << (arguments.json ? to_json(summary) : stage_table(summary));
      break;
    }
    case Command::preview:
      print(preview(arguments.train, arguments.previewing));
      break;
    case Command::pack:
      print(pack(arguments.packing));
      break;
    case Command::graph: {
      const Graph graph = sketch_graph(arguments.train);
      std::cout << (arguments.dot ? graph.to_dot() : graph.to_text());
      break;
    }
    case Command::doctor: {
      const DoctorReport report = doctor(arguments.use.devices, {.ranks = launched_ranks()});
      print(report);
      status = report.healthy() ? done : failed;
      break;
    }
  }
  if (!std::cout.flush()) throw Error("cannot write to standard output");
  if (peers != nullptr && !leads()) return done;  // a failure here would cut rank 0's report short
  return status;
}

}  // namespace
}  // namespace millrace::cli

int main(int count, char** words) {
  namespace cli = millrace::cli;
  cli::keep_freed_memory();
  cli::occupy_closed_streams();
  // Past `ulimit -f` a write then fails, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  const cli::Words given(words + 1, words + count);
  // Ranks can take a while to meet, and a pre-emption meanwhile must still end with status 75.
  if (!given.empty() && given[0] == "train") cli::save_on_signals();
  try {
    cli::meet_ranks(given);
    return cli::run(cli::parse_arguments(given));
  } catch (const std::exception&) {
    return cli::report(std::current_exception());
  }
}
