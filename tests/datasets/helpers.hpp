#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <millrace/base/error.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/samples.hpp>
#include <millrace/datasets/table.hpp>

namespace millrace::testing {

std::string idx(std::initializer_list<std::uint32_t> sizes, std::string_view elements);
std::string gzipped(std::string_view bytes);
std::string png(const Image& image);
std::string jpeg(const Image& image);
/// Binary PGM or PPM.
std::string pnm(const Image& image);

std::vector<float> values_of(const Table& table);
std::string bytes_of(const Record& record);

/// Checks that `action` throws a `Thrown` whose message holds each of `parts`.
template <class Thrown = InputError>
void check_refused(const std::function<void()>& action, const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Thrown& error) {
    const std::string message = error.what();
    for (const auto& part : parts) {
      CAPTURE(message, part);
      CHECK(message.find(part) != std::string::npos);
    }
    return;
  }
  FAIL_CHECK("nothing was thrown; expected: " << parts.back());
}

/// Collects the notices given while it lives, one on each line.
class Notices {
 public:
  Notices();
  Notices(const Notices&) = delete;
  Notices& operator=(const Notices&) = delete;
  ~Notices();

  const std::string& text() const { return text_; }
  bool mention(std::string_view part) const { return text_.find(part) != std::string::npos; }

 private:
  std::string text_;
  NoticeHandler before_;
};

}  // namespace millrace::testing
