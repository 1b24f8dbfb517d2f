#include <csignal>
#include <iostream>

#include <unistd.h>

#include <millrace/base/error.hpp>
#include <millrace/base/printable.hpp>
#include <millrace/pipeline/errors.hpp>
#include <millrace/training/cli/launch.hpp>
#include <millrace/training/cli/terminal.hpp>
#include <millrace/training/detail/shortage.hpp>

namespace millrace::cli {

bool try_to_print(std::string_view text) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  std::cout << (is_terminal ? for_terminal(text) : text) << std::flush;
  return std::cout.good();
}

ExitStatus report_error(const std::exception_ptr& error) {
  const ExitStatus status = is_caused_by<InputError>(error) ? wrong_input : failed;
  const std::string message = printable_message(detail::explained(error));
  if (Ranks* ranks = peers()) ranks->abort(message, status);
  std::cerr << "millrace: " << message << '\n';
  return status;
}

// Destructors would wait for the stuck thread, and what is stuck may be the terminal.
void exit_on_hang(const std::exception_ptr& error) {
  const unsigned seconds_to_print = peers() == nullptr ? 5 : 25;  // ranks wait for rank 0
  std::signal(SIGALRM, [](int) { _exit(failed); });
  alarm(seconds_to_print);
  if (isatty(STDERR_FILENO) != 0) std::cerr << '\n';  // after the progress line
  _exit(report_error(error));
}

}  // namespace millrace::cli
