#pragma once

#include <atomic>
#include <cstring>
#include <filesystem>
#include <functional>
#include <string>

#include <millrace/base/error.hpp>
#include <millrace/datasets/store/object.hpp>

#include "support/files.hpp"

namespace millrace::testing {

/// A copy of a file that passes for a remote object, and counts its reads.
class DistantFile final : public detail::Object {
 public:
  explicit DistantFile(const std::filesystem::path& file)
      : name_("s3://bucket/" + file.filename().string()), bytes_(read_text(file)) {}

  const std::string& name() const override { return name_; }
  std::int64_t size() const override { return std::ssize(bytes_); }
  std::string version() const override { return std::to_string(std::hash<std::string>()(bytes_)); }
  bool is_remote() const override { return true; }

  void read(std::int64_t offset, std::span<std::byte> into) const override {
    if (is_down) throw Error("the store is down");
    ++reads;
    bytes_read += std::ssize(into);
    std::memcpy(into.data(), bytes_.data() + offset, into.size());
  }
  void stream(std::int64_t offset, std::int64_t count,
              const detail::ByteSink& sink) const override {
    std::string part(count, '\0');
    read(offset, std::as_writable_bytes(std::span(part)));
    sink(std::as_bytes(std::span(part)));
  }

  mutable std::atomic<std::int64_t> reads = 0, bytes_read = 0;
  std::atomic<bool> is_down = false;

 private:
  std::string name_, bytes_;
};

inline detail::ObjectPtr local_object(const std::filesystem::path& file) {
  return detail::list_objects(file, {}).at(0);
}

}  // namespace millrace::testing
