#include <algorithm>
#include <array>
#include <cstdint>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/json.hpp>
#include <millrace/base/detail/own_files.hpp>
#include <millrace/base/detail/stored_text.hpp>
#include <millrace/training/resume/run_record.hpp>

namespace millrace::detail {
namespace {

void add_texts(const Json& summary, const char* key, std::vector<std::string>& texts) {
  for (const Json& text : summary.value(key, Json())) {
    if (text.is_string() && std::ranges::count(texts, text.get<std::string>()) == 0) {
      texts.push_back(text.get<std::string>());
    }
  }
}

}  // namespace

RunRecord::RunRecord(const RunFolder& folder)
    : config_(read_start(folder.config(), SIZE_MAX)),
      summary_(read_start(folder.summary(), SIZE_MAX)) {
  if (Json json = json_or_null<Json>(summary_); json.is_object())
    stored_ = unescape_json(std::move(json));
}

bool RunRecord::has_ended_at(std::int64_t steps) const {
  const Json status = stored_.value("status", Json());
  return (status == "finished" || status == "stopped_early") &&
         stored_.value("steps", Json()) == steps;
}

bool RunRecord::agrees_with(const Summary& summary) const {
  const Json now = parse_json<Json>(to_json(summary));
  const auto is_the_same = [&](const char* path) {
    const Json::json_pointer key(path);
    return !now.contains(key) || (stored_.contains(key) && stored_[key] == now[key]);
  };
  return std::ranges::all_of(
      std::array{"/status", "/steps", "/val/loss", "/val/samples", "/test/loss", "/test/samples"},
      is_the_same);
}

std::vector<std::string> RunRecord::errors() const {
  std::vector<std::string> texts;
  add_texts(stored_, "earlier_errors", texts);
  add_texts(stored_, "error", texts);
  return texts;
}

std::vector<std::string> RunRecord::faults() const {
  std::vector<std::string> texts = errors();
  for (const Json& cause : stored_.value("skipped", Json())) {
    if (cause.is_string()) texts.push_back(cause.get<std::string>());
  }
  return texts;
}

void RunRecord::begin(const RunFolder& folder, const std::string& config, Summary summary) {
  // A summary without a config.toml would not be known for a run's. With new options, the summary
  // must not still say that the run has finished.
  const bool is_new = !exists(folder.config());
  if (is_new) write_text_file(folder.config(), config);
  summary.status = Status::running;
  write_text_file(folder.summary(), to_json(summary));
  if (!is_new) write_text_file(folder.config(), config);
}

bool RunRecord::take_back(const RunFolder& folder, std::int64_t steps) const {
  try {
    if (!config_.empty()) write_text_file(folder.config(), config_);
    if (!has_ended_at(steps)) return false;
    write_text_file(folder.summary(), summary_);
    return true;
  } catch (const std::exception&) {
    return false;  // the first error is the one to report
  }
}

}  // namespace millrace::detail
