#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <arrow/io/memory.h>
#include <arrow/memory_pool.h>
#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <millrace/datasets/parquet/arrow_footer.hpp>
#include <millrace/datasets/parquet/arrow_object.hpp>
#include <millrace/datasets/parquet/parquet_module.hpp>

namespace millrace::detail {
namespace {

parquet::ReaderProperties reading_properties() {
  parquet::ReaderProperties properties(arrow::system_memory_pool());
  properties.set_page_checksum_verification(true);
  return properties;
}

class Source final : public ParquetSource, public std::enable_shared_from_this<Source> {
 public:
  Source(ObjectPtr object, ParquetMetadata& pairs);

  const ParquetFooter& footer() const override { return footer_; }
  std::unique_ptr<ParquetCursor> read(std::size_t row_group, std::size_t column,
                                      std::string_view stored) const override;

 private:
  friend class Cursor;

  ObjectPtr object_;
  ParquetFooter footer_;
  /// The rest of libparquet's footer is not kept, since it takes a kilobyte for each chunk.
  parquet::SchemaDescriptor schema_;
  /// By row group, then column.
  std::vector<parquet::Compression::type> codecs_;
  bool ignores_compressed_flag_ = false;
};

Source::Source(ObjectPtr object, ParquetMetadata& pairs) : object_(std::move(object)) {
  const auto file = std::make_shared<ArrowObject>(object_);
  try {
    const auto metadata = parquet::ParquetFileReader::Open(file, reading_properties())->metadata();
    footer_.is_encrypted = metadata->is_encryption_algorithm_set();
    if (footer_.is_encrypted) return;
    for (int column = 0; column < metadata->num_columns(); ++column) {
      footer_.columns.push_back(describe(*metadata->schema()->Column(column)));
    }
    for (int index = 0; index < metadata->num_row_groups(); ++index) {
      const auto from = metadata->RowGroup(index);
      ParquetRowGroup& group = footer_.row_groups.emplace_back(from->num_rows());
      for (int column = 0; column < metadata->num_columns(); ++column) {
        const auto chunk = from->ColumnChunk(column);
        group.chunks.push_back(describe(*chunk));
        codecs_.push_back(chunk->compression());
        if (footer_.columns[column].type != ParquetType::list &&
            chunk->num_values() != group.rows) {
          throw std::runtime_error("a column has other rows than its row group");
        }
      }
    }
    if (const auto& stored = metadata->key_value_metadata()) {
      for (std::int64_t at = 0; at < stored->size(); ++at)
        pairs[stored->key(at)] = stored->value(at);
    }
    ignores_compressed_flag_ = metadata->writer_version().VersionLt(
        parquet::ApplicationVersion::PARQUET_CPP_10353_FIXED_VERSION());
    schema_.Init(metadata->schema()->schema_root());
  } catch (...) {
    file->rethrow("the footer");
  }
}

class Cursor final : public ParquetCursor {
 public:
  Cursor(std::shared_ptr<const Source> source, std::size_t row_group, std::size_t column,
         std::string_view stored)
      : source_(std::move(source)),
        row_group_(row_group),
        column_(column),
        stored_(stored),
        about_(source_->footer_.columns.at(column)),
        file_(std::make_shared<ArrowObject>(source_->object_)),
        rows_left_(source_->footer_.row_groups.at(row_group).rows) {}

  const ParquetBatch* next() override try {
    if (rows_left_ == 0) return nullptr;
    if (!reader_) open();
    batch_.is_null.clear();
    batch_.integers.clear();
    batch_.reals.clear();
    batch_.bytes.clear();
    switch (reader_->type()) {
      case parquet::Type::BOOLEAN:
        fill<parquet::BooleanType>();
        break;
      case parquet::Type::INT32:
        fill<parquet::Int32Type>();
        break;
      case parquet::Type::INT64:
        fill<parquet::Int64Type>();
        break;
      case parquet::Type::INT96:
        fill<parquet::Int96Type>();
        break;
      case parquet::Type::FLOAT:
        fill<parquet::FloatType>();
        break;
      case parquet::Type::DOUBLE:
        fill<parquet::DoubleType>();
        break;
      case parquet::Type::BYTE_ARRAY:
        fill<parquet::ByteArrayType>();
        break;
      default:
        fill<parquet::FLBAType>();
    }
    return &batch_;
  } catch (...) {
    file_->rethrow("column '" + about_.name + "' of row group " + std::to_string(row_group_));
  }

 private:
  static constexpr std::int64_t batch_rows = 1024;

  void open() {
    const ParquetChunk& chunk = source_->footer_.row_groups[row_group_].chunks[column_];
    parquet::ReaderProperties properties = reading_properties();
    properties.enable_buffered_stream();
    const std::int64_t read_bytes = source_->object_->is_remote() ? 16 << 20 : 1 << 20;
    properties.set_buffer_size(std::clamp<std::int64_t>(chunk.stored_bytes, 1, read_bytes));
    const std::shared_ptr<arrow::io::InputStream> stream =
        stored_.empty()
            ? properties.GetStream(file_, chunk.offset, chunk.stored_bytes)
            : std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(stored_));
    auto pages = parquet::PageReader::Open(
        stream, rows_left_,
        source_->codecs_[row_group_ * source_->footer_.columns.size() + column_], properties,
        source_->ignores_compressed_flag_);
    reader_ = parquet::ColumnReader::Make(source_->schema_.Column(static_cast<int>(column_)),
                                          std::move(pages), properties.memory_pool());
  }

  template <class Stored>
  void fill() {
    std::array<std::int16_t, batch_rows> levels;
    std::array<typename Stored::c_type, batch_rows> values;
    std::int64_t present = 0;
    const std::int64_t rows = static_cast<parquet::TypedColumnReader<Stored>&>(*reader_).ReadBatch(
        std::min(batch_rows, rows_left_), levels.data(), nullptr, values.data(), &present);
    const std::int16_t full_level = reader_->descr()->max_definition_level();
    std::int64_t used = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      const bool is_null = full_level > 0 && levels[row] < full_level;
      if (!is_null && used == present) throw std::runtime_error("a page lacks values");
      if (is_null) {
        add_null();
      } else {
        add(values[used++]);
      }
      batch_.is_null.push_back(is_null);
    }
    if (rows <= 0) throw std::runtime_error("it lacks " + std::to_string(rows_left_) + " rows");
    rows_left_ -= rows;
  }

  void add_null() {
    if (about_.type < ParquetType::float32) {
      batch_.integers.push_back(0);
    } else if (about_.type < ParquetType::decimal) {
      batch_.reals.push_back(0);
    } else {
      batch_.bytes.emplace_back();
    }
  }
  void add(bool value) { batch_.integers.push_back(value ? 1 : 0); }
  void add(std::int32_t value) {
    const bool is_unsigned = about_.type == ParquetType::unsigned_integer;
    add(is_unsigned ? std::int64_t{static_cast<std::uint32_t>(value)} : std::int64_t{value});
  }
  void add(std::int64_t value) {
    if (about_.type == ParquetType::decimal) return add_decimal(value);
    batch_.integers.push_back(value);
  }
  void add(const parquet::Int96& value) { add(parquet::Int96GetMicroSeconds(value)); }
  void add(double value) { batch_.reals.push_back(value); }
  void add(const parquet::FixedLenByteArray& value) {
    if (about_.type == ParquetType::float32) {
      return add(arrow::util::Float16::FromLittleEndian(value.ptr).ToDouble());
    }
    add(parquet::ByteArray(reader_->descr()->type_length(), value.ptr));
  }
  void add(const parquet::ByteArray& value) {
    if (about_.type == ParquetType::decimal) {
      const auto number =
          arrow::Decimal256::FromBigEndian(value.ptr, static_cast<std::int32_t>(value.len));
      if (!number.ok()) throw std::runtime_error(number.status().message());
      return add_decimal(*number);
    }
    batch_.bytes.emplace_back(reinterpret_cast<const char*>(value.ptr), value.len);
  }
  void add_decimal(const arrow::Decimal256& value) {
    decimals_.resize(batch_rows);
    batch_.bytes.emplace_back(decimals_[batch_.size()] = value.ToString(about_.scale));
  }

  std::shared_ptr<const Source> source_;
  std::size_t row_group_, column_;
  std::string_view stored_;
  const ParquetColumn& about_;
  std::shared_ptr<ArrowObject> file_;
  std::int64_t rows_left_;
  std::shared_ptr<parquet::ColumnReader> reader_;
  ParquetBatch batch_;
  std::vector<std::string> decimals_;
};

std::unique_ptr<ParquetCursor> Source::read(std::size_t row_group, std::size_t column,
                                            std::string_view stored) const {
  return std::make_unique<Cursor>(shared_from_this(), row_group, column, stored);
}

}  // namespace
}  // namespace millrace::detail

void millrace_parquet_open(const millrace::detail::ObjectPtr& object,
                           std::shared_ptr<const millrace::detail::ParquetSource>& source,
                           millrace::detail::ParquetMetadata& metadata) {
  source = std::make_shared<millrace::detail::Source>(object, metadata);
}
