#pragma once

// What libmillrace_parquet.so offers. No type of Arrow's crosses this line.

#include <cstddef>
#include <memory>
#include <string_view>

#include <millrace/datasets/parquet/parquet_file.hpp>

namespace millrace::detail {

/// An open file. It throws `InputError` with libparquet's words, or what the object threw.
class ParquetSource {
 public:
  virtual ~ParquetSource() = default;

  virtual const ParquetFooter& footer() const = 0;
  virtual std::unique_ptr<ParquetCursor> read(std::size_t row_group, std::size_t column,
                                              std::string_view stored) const = 0;
};

}  // namespace millrace::detail

extern "C" void millrace_parquet_open(
    const millrace::detail::ObjectPtr& object,
    std::shared_ptr<const millrace::detail::ParquetSource>& source,
    millrace::detail::ParquetMetadata& metadata);
