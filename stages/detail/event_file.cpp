// The file is a series of TFRecords, each an `Event` of TensorBoard's event.proto. The few fields
// that scalars need are encoded here, which spares linking protobuf.

#include <array>
#include <bit>
#include <chrono>

#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/stages/detail/event_file.hpp>

namespace millrace::detail {
namespace {

// Field numbers.
enum EventField : std::uint8_t {
  wall_time = 1,
  event_step = 2,
  file_version = 3,
  summary = 5,
  session_log = 7
};
enum SummaryField : std::uint8_t { summary_value = 1 };
enum ValueField : std::uint8_t { value_tag = 1, simple_value = 2 };
enum SessionField : std::uint8_t { session_status = 1 };
constexpr int session_start = 1;

template <class T>
std::string little_endian(T value) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string integer_field(unsigned number, std::uint64_t value) {
  return varint(number << 3U) + varint(value);
}

template <class Real>
std::string real_field(unsigned number, Real value) {
  return varint((number << 3U) | (sizeof(Real) == 8 ? 1U : 5U)) + little_endian(value);
}

std::string bytes_field(unsigned number, std::string_view bytes) {
  return varint((number << 3U) | 2U).append(varint(bytes.size())).append(bytes);
}

std::string scalar(std::string_view tag, double value) {
  return bytes_field(summary_value, bytes_field(value_tag, tag) +
                                        real_field(simple_value, static_cast<float>(value)));
}

/// CRC-32C, rotated and offset as TFRecord has it.
std::string masked_checksum(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> all{};
    for (std::uint32_t i = 0; i < all.size(); ++i) {
      all[i] = i;
      for (int bit = 0; bit < 8; ++bit) all[i] = (all[i] >> 1U) ^ ((all[i] & 1U) * 0x82F63B78U);
    }
    return all;
  }();
  std::uint32_t sum = ~0U;
  for (const char byte : bytes) sum = (sum >> 8U) ^ table[static_cast<std::uint8_t>(sum ^ byte)];
  return little_endian(std::rotr(~sum, 15) + 0xA282EAD8U);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

void EventFile::add(const Step& step) {
  std::string values;
  if (const auto& update = step.update) {
    values =
        scalar("step/loss", update->loss) + scalar("step/learning_rate", update->learning_rate);
    if (update->gradient_norm) values += scalar("step/grad_norm", *update->gradient_norm);
    if (update->loss_scale) values += scalar("step/loss_scale", *update->loss_scale);
    values += pace_values(step.pace);
  }
  for (const auto& [metric, value] : step.epoch) values += scalar("epoch/" + metric, value);
  if (values.empty()) return;

  const std::int64_t number = step.ticket.position.steps;
  if (!file_) {
    try {
      // TensorBoard reads a folder's files in the order of their names.
      file_.emplace(folder_ /
                    fmt::format("events.out.tfevents.{:.6f}.millrace", seconds_since_1970()));
    } catch (const Error&) {
      return;
    }
    add_event(0, bytes_field(file_version, "brain.Event:2"));
    add_event(number, bytes_field(session_log, integer_field(session_status, session_start)));
  }
  constexpr std::size_t most_waiting = 16 << 20;
  if (file_->waiting_bytes() < most_waiting) add_event(number, bytes_field(summary, values));
}

// Over the last second or more.
std::string EventFile::pace_values(const Pace& pace) {
  if (pace.steps < reported_.steps || reported_.busy_seconds.empty()) reported_ = pace;
  const double seconds = pace.training_seconds - reported_.training_seconds;
  if (seconds < 1) return "";
  const auto samples = static_cast<double>(pace.training_samples - reported_.training_samples);
  std::string values = scalar("pace/samples_per_second", samples / seconds);
  for (std::size_t i = 0; i < pace.busy_seconds.size(); ++i) {
    values += scalar(
        fmt::format("pace/busy_{}", i),
        (pace.busy_seconds[i] - reported_.busy_seconds.at(i)) / (pace.seconds - reported_.seconds));
  }
  reported_ = pace;
  return values;
}

void EventFile::add_event(std::int64_t step, std::string_view what) {
  const std::string event = real_field(wall_time, seconds_since_1970())
                                .append(integer_field(event_step, step))
                                .append(what);
  const std::string length = little_endian<std::uint64_t>(event.size());
  file_->add(length + masked_checksum(length) + event + masked_checksum(event));
}

void EventFile::flush() {
  try {
    if (file_) file_->flush(false);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the events wait for the next call
  }
}

}  // namespace millrace::detail
