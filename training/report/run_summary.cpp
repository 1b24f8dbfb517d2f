#include <millrace/base/atomic_file.hpp>
#include <millrace/stages/progress.hpp>
#include <millrace/training/report/run_summary.hpp>

namespace millrace::detail {

void fill_summary(const Step& last, const GraphReport& report, bool has_tokens, Summary& summary) {
  const Ending ending = last.ticket.ending;
  summary.status = ending == Ending::finished      ? Status::finished
                   : ending == Ending::interrupted ? Status::interrupted
                                                   : Status::stopped_early;
  summary.steps = last.ticket.position.steps;
  summary.epochs = last.ticket.position.epochs;
  summary.report = report;
  const Pace& pace = last.pace;
  if (pace.training_samples > 0) {
    summary.samples_per_second = static_cast<double>(pace.training_samples) / pace.training_seconds;
  }
  if (has_tokens) summary.tokens_per_second = targets_per_second(pace);
}

void write_summary_of_failure(const RunFolder& folder, const Summary& summary) {
  try {
    write_text_file(folder.summary(), to_json(summary));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace millrace::detail
