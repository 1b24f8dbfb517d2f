#pragma once

// Only for the Parquet module.

#include <algorithm>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/result.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// For one thread. Arrow would turn the object's exception into text, so it is kept here.
class ArrowObject final : public arrow::io::RandomAccessFile {
 public:
  explicit ArrowObject(ObjectPtr object) : object_(std::move(object)) {}

  /// For a handler of what libparquet threw while it read `part`.
  [[noreturn]] void rethrow(const std::string& part) const {
    if (failure_) std::rethrow_exception(failure_);
    try {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      std::string cause = error.what();
      if (cause.starts_with("Out of memory")) throw std::bad_alloc();
      // It may quote bytes of the file.
      std::erase_if(cause, [](char letter) { return letter < ' ' || letter > '~'; });
      throw InputError(object_->name() + ": " + part + " is damaged (" + cause.substr(0, 200) +
                       "); copy or download the file again");
    }
  }

  arrow::Result<std::int64_t> GetSize() override { return object_->size(); }
  arrow::Result<std::int64_t> Tell() const override { return position_; }
  arrow::Status Seek(std::int64_t position) override {
    position_ = std::clamp<std::int64_t>(position, 0, object_->size());
    return {};
  }
  arrow::Status Close() override { return {}; }
  bool closed() const override { return false; }

  arrow::Result<std::int64_t> Read(std::int64_t count, void* into) override try {
    count = std::min(count, object_->size() - position_);
    if (count <= 0) return 0;
    object_->read(position_, {static_cast<std::byte*>(into), static_cast<std::size_t>(count)});
    position_ += count;
    return count;
  } catch (...) {
    failure_ = std::current_exception();
    return arrow::Status(arrow::StatusCode::IOError, "the read failed");
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(std::int64_t count) override {
    std::string bytes(std::clamp<std::int64_t>(count, 0, object_->size() - position_), '\0');
    ARROW_RETURN_NOT_OK(Read(count, bytes.data()).status());
    return arrow::Buffer::FromString(std::move(bytes));
  }

 private:
  ObjectPtr object_;
  std::int64_t position_ = 0;
  std::exception_ptr failure_;
};

}  // namespace millrace::detail
