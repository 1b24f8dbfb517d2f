#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <millrace/base/environment.hpp>
#include <millrace/stages/progress.hpp>

namespace millrace {
namespace {

constexpr double seconds_between_bars = 0.1;
constexpr double seconds_between_lines = 10;

int standard_error_columns() {
  if (isatty(STDERR_FILENO) == 0 || environment("TERM") == "dumb") return 0;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string rate_and_time_left(const Step& step) {
  const Pace& pace = step.pace;
  if (pace.training_samples == 0) return "starting";
  const double rate = static_cast<double>(pace.training_samples) / pace.training_seconds;
  const double seconds_a_step =
      pace.seconds / static_cast<double>(std::max<std::int64_t>(pace.steps, 1));
  const auto steps_left = static_cast<double>(step.ticket.total_steps - step.ticket.position.steps);
  return fmt::format("{:.{}f}/s  {} left", rate, rate < 100 ? 1 : 0,
                     clock_time(steps_left * seconds_a_step));
}

}  // namespace

double targets_per_second(const Pace& pace) {
  if (pace.training_targets == 0) return 0;
  return static_cast<double>(pace.training_targets) / pace.training_seconds;
}

ProgressDisplay::ProgressDisplay(std::vector<std::string> device_names)
    : ProgressDisplay(
          std::move(device_names),
          [](const std::string& text) { std::fputs(text.c_str(), stderr); },
          standard_error_columns) {}

ProgressDisplay::ProgressDisplay(std::vector<std::string> device_names, Write write,
                                 std::function<int()> columns)
    : device_names_(std::move(device_names)),
      write_(std::move(write)),
      columns_(std::move(columns)) {}

void ProgressDisplay::operator()(const Step& step) {
  if (step.update && std::isfinite(step.update->loss)) {
    constexpr std::int64_t window = 50;
    loss_ += (step.update->loss - loss_) / static_cast<double>(std::min(++updates_, window));
  }
  if (step.update && report_every_ > 0 && step.ticket.position.steps % report_every_ == 0) {
    show_report(step, *step.update);
  }
  if (step.ticket.ends_epoch) show_epoch(step);
  if (step.ticket.ending != Ending::none) clear();
  if (step.ticket.phase == Phase::marker) return;

  const double since = std::abs(step.pace.seconds - last_shown_);  // the warm-up resets the clock
  if (since < seconds_between_bars) return;
  const int columns = columns_();
  if (columns == 0 && since < seconds_between_lines) return;
  last_shown_ = step.pace.seconds;
  is_bar_shown_ = columns > 0;
  write_(is_bar_shown_ ? "\r" + status(step, columns) + "\x1b[K" : status(step, 0) + "\n");
}

void ProgressDisplay::clear() {
  if (std::exchange(is_bar_shown_, false)) write_("\r\x1b[K");
}

std::string ProgressDisplay::status(const Step& step, int columns) const {
  const Ticket& ticket = step.ticket;
  const std::string epoch = fmt::format("epoch {}/{}", ticket.epoch, ticket.total_epochs);
  const std::string figures =
      fmt::format("{}{}  {}", updates_ > 0 ? fmt::format("loss {:.4g}  ", loss_) : "",
                  rate_and_time_left(step), busy_shares(step.pace, columns > 0));
  if (columns == 0) {
    return fmt::format("{}  step {}/{}  {}", epoch, ticket.position.steps, ticket.total_steps,
                       figures);
  }
  // A line as wide as the terminal would wrap, and could not be drawn over.
  const auto width = static_cast<int>(
      std::clamp<std::int64_t>(columns - std::ssize(epoch) - std::ssize(figures) - 5, 4, 30));
  const double done = static_cast<double>(ticket.position.steps) /
                      static_cast<double>(std::max<std::int64_t>(ticket.total_steps, 1));
  const int filled = std::min(static_cast<int>(done * width), width);
  return fmt::format("{} [{:{}}] {}", epoch, std::string(filled, '='), width, figures)
      .substr(0, columns - 1);
}

std::string ProgressDisplay::busy_shares(const Pace& pace, bool is_brief) const {
  std::string text = "busy";
  for (std::size_t i = 0; i < pace.busy_seconds.size(); ++i) {
    if (!is_brief) text += " " + device_names_.at(i);
    text += fmt::format(" {:.0f}%", 100 * pace.busy_share(i));
  }
  return text;
}

void ProgressDisplay::show_report(const Step& step, const UpdateFigures& update) {
  const Ticket& ticket = step.ticket;
  clear();
  last_shown_ = step.pace.seconds;
  write_(fmt::format("epoch {}/{}  step {}/{}  loss {:.4f}  accuracy {:.4f}  {}\n", ticket.epoch,
                     ticket.total_epochs, ticket.position.steps, ticket.total_steps,
                     update.running_loss, update.running_accuracy.value_or(0),
                     rate_and_time_left(step)));
}

void ProgressDisplay::show_epoch(const Step& step) {
  // Of very many epochs, about twenty get a line; log.csv has them all.
  const Ticket& ticket = step.ticket;
  constexpr std::int64_t many = 400;
  const std::int64_t every = ticket.total_epochs > many ? ticket.total_epochs / 20 : 1;
  if (ticket.epoch % every != 0 && ticket.ending == Ending::none) return;

  std::string line = fmt::format("epoch {}/{}", ticket.epoch, ticket.total_epochs);
  for (const char* metric : {"train_loss", "train_acc", "val_loss", "val_acc", "val_iou",
                             "val_perplexity", "val_ema_loss", "val_ema_acc"}) {
    if (step.epoch.contains(metric))
      line += fmt::format("  {} {:#.4g}", metric, step.epoch.at(metric));
  }
  // Where the classes are unequal, accuracy alone can hide that a model ignores some of them.
  if (step.epoch.contains("val_acc") && step.epoch.contains("val_recall") &&
      step.epoch.at("val_acc") - step.epoch.at("val_recall") > 0.05) {
    line += fmt::format("  val_recall {:#.4g}", step.epoch.at("val_recall"));
  }
  clear();
  write_(fmt::format("{}  {}  {}{}\n", line, rate_and_time_left(step),
                     busy_shares(step.pace, false), step.is_best ? "  (best)" : ""));
}

}  // namespace millrace
