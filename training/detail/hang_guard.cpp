#include <future>
#include <thread>
#include <utility>

#include <millrace/pipeline/detail/watchdog.hpp>
#include <millrace/training/detail/hang_guard.hpp>
#include <millrace/training/detail/shortage.hpp>
#include <millrace/training/report/run_report.hpp>

namespace millrace::detail {
namespace {

// What is stuck may be the disk.
void write_summary_or_give_up(const RunFolder& folder, const Summary& summary) {
  constexpr std::chrono::seconds patience(10);
  std::packaged_task<void()> write(
      [folder, summary] { write_summary_of_failure(folder, summary); });
  const std::future<void> written = write.get_future();
  std::thread(std::move(write)).detach();
  written.wait_for(patience);
}

}  // namespace

HangGuard::HangGuard(RunOptions options, std::optional<RunFolder> folder, Summary summary)
    : options_(std::move(options)),
      on_hang_(options_.on_hang ? options_.on_hang : print_hang),
      folder_(std::move(folder)),
      summary_(std::move(summary)) {
  options_.on_hang = [this](const std::exception_ptr& error) {
    std::call_once(reported_, [&] { report(error); });
  };
}

void HangGuard::note(const Position& position) {
  const std::scoped_lock lock(mutex_);
  summary_.steps = position.steps;
  summary_.epochs = position.epochs;
}

void HangGuard::limit_the_end(const std::exception_ptr& error) {
  if (options_.timeout.count() == 0) return;
  end_.emplace(options_.timeout, [this, error] { options_.on_hang(error); });
}

void HangGuard::report(const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  Summary failed = summary_;
  lock.unlock();
  failed.status = Status::failed;
  failed.error = what_of(error);
  if (folder_) write_summary_or_give_up(*folder_, failed);
  on_hang_(error);
}

}  // namespace millrace::detail
