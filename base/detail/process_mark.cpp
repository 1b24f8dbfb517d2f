#include <array>
#include <cerrno>
#include <random>
#include <sstream>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/process_mark.hpp>
#include <millrace/base/environment.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view temporary_infix = ".partial-";

// A mark is five fields of eight hexadecimal digits.
enum MarkField : std::uint8_t { mark_boot, mark_pid_space, mark_pid, mark_start, mark_random };
using MarkFields = std::array<std::uint32_t, 5>;
constexpr std::size_t mark_field_digits = 8;

std::uint32_t short_hash(const std::string& text) {
  return static_cast<std::uint32_t>(std::hash<std::string>{}(text));
}

/// Empty if it cannot be read, with the cause in `errno`.
std::string proc_text(const std::string& name) {
  const FileDescriptor file(("/proc/" + name).c_str(), O_RDONLY);
  return file ? file.read_some() : "";
}

/// Of /proc/PID/stat. The start time tells a process from a later one with its number.
struct ProcessStat {
  std::uint32_t pid = 0;
  char state = 0;
  std::uint32_t start = 0;

  explicit ProcessStat(const std::string& text) {
    std::istringstream(text) >> pid;
    std::istringstream fields(text.substr(text.rfind(')') + 1));
    fields >> state;
    std::string field;
    for (int number = 4; number <= 22; ++number) fields >> field;
    start = short_hash(field);
  }
};

// Processes with the same first two fields see each other in /proc, under the same numbers.
MarkFields own_mark_fields() {
  const std::string host = host_name();
  std::error_code no_proc;
  const std::string pids = std::filesystem::read_symlink("/proc/self/ns/pid", no_proc);
  const std::string boot = proc_text("sys/kernel/random/boot_id");
  const ProcessStat self(proc_text("self/stat"));
  return {short_hash(boot.empty() ? host : boot),
          short_hash(fmt::format("{} {} {}", host, pids, getuid())), self.pid, self.start,
          std::random_device{}()};
}

std::optional<MarkFields> fields_of_mark(const std::string& mark) {
  MarkFields fields{};
  if (mark.size() != fields.size() * mark_field_digits ||
      mark.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return std::nullopt;
  }
  for (std::size_t i = 0; i < fields.size(); ++i) {
    fields.at(i) = std::stoul(mark.substr(i * mark_field_digits, mark_field_digits), nullptr, 16);
  }
  return fields;
}

}  // namespace

std::string new_process_mark() {
  std::string mark;
  for (const std::uint32_t field : own_mark_fields()) mark += fmt::format("{:08x}", field);
  return mark;
}

MarkOwner owner_of_mark(const std::string& mark) {
  const std::optional<MarkFields> fields = fields_of_mark(mark);
  if (!fields) return MarkOwner::none;
  const MarkFields& other = *fields;
  const MarkFields own = own_mark_fields();
  if (other[mark_boot] != own[mark_boot]) return MarkOwner::elsewhere;
  if (other[mark_pid_space] != own[mark_pid_space] || other[mark_pid] == 0) {
    return MarkOwner::on_this_host;
  }
  const std::string text = proc_text(fmt::format("{}/stat", other[mark_pid]));
  if (text.empty()) return errno == ENOENT ? MarkOwner::ended : MarkOwner::on_this_host;
  const ProcessStat process(text);
  return process.state == 'Z' || process.start != other[mark_start] ? MarkOwner::ended
                                                                    : MarkOwner::running;
}

bool is_abandoned(const std::filesystem::path& file, std::chrono::seconds silence) {
  const std::string name = file.filename();
  const MarkOwner owner = owner_of_mark(name.substr(name.rfind('-') + 1));
  if (owner == MarkOwner::none || owner == MarkOwner::running) return false;
  std::error_code gone;
  const auto written = last_write_time(file, gone);
  return owner == MarkOwner::ended || gone ||
         written + silence < std::filesystem::file_time_type::clock::now();
}

std::filesystem::path temporary_beside(const std::filesystem::path& file) {
  constexpr std::size_t longest_name = 200;  // of 255 bytes
  const std::filesystem::path folder = absolute(file).parent_path();
  const std::string prefix =
      ("." + file.filename().string().substr(0, longest_name)).append(temporary_infix);
  for (const std::filesystem::path& left : files_with_prefix(folder, prefix)) {
    // No clock is off by this margin.
    if (is_abandoned(left, std::chrono::days(2))) unlink(left.c_str());
  }
  return folder / (prefix + new_process_mark());
}

std::optional<std::filesystem::path> target_of_temporary(const std::filesystem::path& temporary) {
  const std::string name = temporary.filename();
  const std::size_t end = name.rfind(temporary_infix);
  if (!name.starts_with('.') || end == 0 || end == std::string::npos ||
      !fields_of_mark(name.substr(end + temporary_infix.size()))) {
    return std::nullopt;
  }
  return temporary.parent_path() / name.substr(1, end - 1);
}

}  // namespace millrace::detail
