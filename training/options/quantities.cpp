#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/stages/checkpoint.hpp>
#include <millrace/training/options/quantities.hpp>

namespace millrace::detail {
namespace {

/// No more than this fits in nanoseconds with room to spare.
constexpr std::chrono::milliseconds endless_time = std::chrono::years(100);

/// As 30s, 10m or 2h.
std::optional<std::chrono::duration<double>> read_time(const std::string& text) {
  const char* end = text.data() + text.size();
  double amount = -1;
  const std::string_view unit(std::from_chars(text.data(), end, amount).ptr, end);
  const double seconds = unit == "s" ? 1 : unit == "m" ? 60 : unit == "h" ? 3600 : 0;
  if (seconds == 0 || !(amount >= 0)) return std::nullopt;
  return std::chrono::duration<double>(amount * seconds);
}

bool add_time_to_save(const std::string& text, SamplerOptions& sampling) {
  if (text == "epoch") {
    sampling.saves_each_epoch = true;
    return true;
  }
  if (const auto steps = parse_exactly<std::int64_t>(text))
    return std::exchange(sampling.save_every_steps, *steps) == 0 && *steps > 0;
  const auto time = read_time(text).value_or(std::chrono::seconds(0));
  return std::exchange(sampling.save_every_time, time).count() == 0 && time.count() > 0;
}

}  // namespace

std::chrono::milliseconds read_timeout(const std::string& text) {
  auto time = read_time(text);
  if (!time) time = read_time(text + "s");
  if (!time) {
    throw InputError("--timeout must be a time as 90s, 10m or 2h, or 0 for never, not '" + text +
                     "'");
  }
  return *time < endless_time ? std::chrono::ceil<std::chrono::milliseconds>(*time) : endless_time;
}

std::chrono::milliseconds collective_timeout(const std::string& text) {
  const std::chrono::milliseconds time = read_timeout(text);
  return time.count() == 0 ? endless_time
                           : std::min(2 * time + std::chrono::minutes(1), endless_time);
}

void read_save_every(const std::string& text, SamplerOptions& sampling) {
  sampling.saves_each_epoch = text == "auto";
  if (text == "auto") {
    sampling.save_every_time = SaveBudget{}.longest_gap;
    return;
  }
  for (std::size_t at = 0, end = 0; at <= text.size(); at = end + 1) {
    end = std::min(text.find(',', at), text.size());
    if (add_time_to_save(text.substr(at, end - at), sampling)) continue;
    throw InputError(
        "--save-every must be auto, or else epoch, a number of steps, a time as 30s, 10m or 2h, or "
        "one of each kind as 200,epoch, not '" +
        text + "'");
  }
}

std::int64_t train_eval_samples(const std::string& text) {
  if (text == "none") return 0;
  if (text == "all") return std::numeric_limits<std::int64_t>::max();
  if (const auto count = parse_exactly<std::int64_t>(text).value_or(-1); count >= 0) return count;
  throw InputError("--train-eval must be all, none or a number of samples, not '" + text + "'");
}

}  // namespace millrace::detail
