#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <millrace/apps/doctor.hpp>
#include <millrace/apps/train.hpp>
#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/stages/run_folder.hpp>
#include <millrace/training/cli/arguments.hpp>
#include <millrace/training/cli/exit_status.hpp>
#include <millrace/training/cli/launch.hpp>
#include <millrace/training/cli/signals.hpp>
#include <millrace/training/detail/prediction_text.hpp>
#include <millrace/training/detail/shortage.hpp>
#include <millrace/training/inference.hpp>

namespace millrace::cli {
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

/// All of standard output goes through here. Names have no control codes by now, but generated text
/// may. A pipe gets that, and the bytes of a path, as they are.
bool try_to_write(std::string_view text) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  std::cout << (is_terminal ? for_terminal(text) : text) << std::flush;
  return std::cout.good();
}

void write_out(std::string_view text) {
  if (!try_to_write(text)) throw Error("cannot write to standard output");
}

ExitStatus report(const std::exception_ptr& error) {
  const ExitStatus status = is_caused_by<InputError>(error) ? wrong_input : failed;
  const std::string message = printable_message(detail::explained(error));
  if (Ranks* ranks = peers()) ranks->abort(message, status);
  std::cerr << "millrace: " << message << '\n';
  return status;
}

// Destructors would wait for the stuck thread, and what is stuck may be the terminal.
[[noreturn]] void exit_on_hang(const std::exception_ptr& error) {
  const unsigned seconds_to_print = peers() == nullptr ? 5 : 25;  // ranks wait for rank 0
  std::signal(SIGALRM, [](int) { _exit(failed); });
  alarm(seconds_to_print);
  if (isatty(STDERR_FILENO) != 0) std::cerr << '\n';  // after the progress line
  _exit(report(error));
}

ExitStatus run_training(Arguments& arguments) {
  arguments.train.on_ready = save_on_signals;
  arguments.train.is_interrupted = is_interrupted;

  const Summary summary = train(arguments.train);
  // The status is the run's, whatever has become of standard output.
  if (leads() && arguments.json) {
    std::cerr << for_terminal(to_text(summary));
    std::ostringstream stored;
    if (summary.is_stored) stored << std::ifstream(RunFolder(summary.folder).summary()).rdbuf();
    try_to_write(summary.is_stored ? for_terminal(stored.view()) : to_json(summary));
  } else if (leads()) {
    try_to_write(to_text(summary));
  }
  return summary.status == Status::interrupted ? saved_on_signal : done;
}

void run_prediction(const Arguments& arguments) {
  detail::PredictionArray array;
  predict(arguments.use, arguments.files, [&](const std::vector<Prediction>& predictions) {
    write_out(arguments.json ? array.add(predictions) : to_text(predictions));
  });
  if (arguments.json) write_out(array.end());
}

void run_generation(Arguments& arguments) {
  if (!arguments.json) arguments.generating.on_text = write_out;
  const Generation generation = generate(arguments.generating);
  write_out(arguments.json ? to_json(generation) : "\n");
  notice(
      fmt::format("Generated {} tokens in {:.4f} s.", generation.ids.size(), generation.seconds));
}

bool takes_all_ranks(const Arguments& arguments) {
  const Command command = arguments.command;
  return command == Command::train || command == Command::profile || command == Command::doctor ||
         (command == Command::eval && arguments.use.probabilities.empty() &&
          arguments.use.mistakes.empty());
}

ExitStatus run(Arguments arguments) {
  if (peers() != nullptr && !takes_all_ranks(arguments)) {
    if (!leads()) return done;
    if (arguments.command != Command::print) {
      notice("Rank 0 does this alone; with MILLRACE_MPI=0, each task works by itself.");
    }
  }
  const auto print = [&](const auto& result) {
    if (leads()) write_out(arguments.json ? to_json(result) : to_text(result));
  };
  arguments.train.on_hang = exit_on_hang;
  ExitStatus status = done;
  switch (arguments.command) {
    case Command::print:
      write_out(arguments.text);
      break;
    case Command::train:
      return run_training(arguments);
    case Command::inspect: {
      const DataDescription description = inspect(arguments.train);
      write_out(arguments.json ? to_json(description) : to_text(description, 1000));
      break;
    }
    case Command::eval:
      print(evaluate(arguments.use));
      break;
    case Command::predict:
      run_prediction(arguments);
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
      if (leads()) write_out(arguments.json ? to_json(summary) : stage_table(summary));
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
      write_out(arguments.dot ? graph.to_dot() : graph.to_text());
      break;
    }
    case Command::doctor: {
      const DoctorReport report = doctor(arguments.use.devices, {.ranks = launched_ranks()});
      print(report);
      status = report.healthy() ? done : failed;
      break;
    }
  }
  if (peers() != nullptr && !leads())
    return done;  // a failure here would cut rank 0's report short
  return status;
}

}  // namespace
}  // namespace millrace::cli

int main(int count, char** words) {
  namespace cli = millrace::cli;
  millrace::detail::end_on_shortage(cli::exit_on_hang);
  cli::keep_freed_memory();
  // OpenCV brings OpenBLAS, which no decoder uses. It would start a thread for each core, and raise
  // SIGINT if it cannot.
  setenv("OPENBLAS_NUM_THREADS", "1", 0);
  cli::occupy_closed_streams();
  // Past `ulimit -f` a write then fails, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  const cli::Words given(words + 1, words + count);
  // Ranks can take a while to meet, and a pre-emption meanwhile must still end with status 75.
  cli::exit_on_signals(!given.empty() && given[0] == "train");
  try {
    cli::meet_ranks(given);
    return cli::run(cli::parse_arguments(given));
  } catch (const std::exception&) {
    return cli::report(std::current_exception());
  }
}
