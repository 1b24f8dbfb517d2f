#pragma once

// Only for the Parquet module: libparquet's columns and chunks in our terms.

#include <algorithm>

#include <parquet/metadata.h>
#include <parquet/schema.h>
#include <parquet/statistics.h>

#include <millrace/datasets/parquet/parquet_file.hpp>

namespace millrace::detail {

inline int digits_of(parquet::LogicalType::TimeUnit::unit unit) {
  using Unit = parquet::LogicalType::TimeUnit;
  return unit == Unit::MILLIS ? 3 : unit == Unit::MICROS ? 6 : 9;
}

inline ParquetType type_of(const parquet::ColumnDescriptor& column) {
  const parquet::LogicalType& meaning = *column.logical_type();
  if (column.max_repetition_level() > 0) return ParquetType::list;
  if (meaning.is_decimal()) return ParquetType::decimal;
  if (meaning.is_date()) return ParquetType::date;
  if (meaning.is_time()) return ParquetType::time;
  if (meaning.is_timestamp()) return ParquetType::timestamp;
  if (meaning.is_float16()) return ParquetType::float32;
  if (meaning.is_UUID()) return ParquetType::uuid;
  if (meaning.is_string() || meaning.is_enum() || meaning.is_JSON()) return ParquetType::text;
  if (meaning.is_int() && !static_cast<const parquet::IntLogicalType&>(meaning).is_signed()) {
    return ParquetType::unsigned_integer;
  }
  switch (column.physical_type()) {
    case parquet::Type::BOOLEAN:
      return ParquetType::boolean;
    case parquet::Type::INT32:
    case parquet::Type::INT64:
      return ParquetType::integer;
    case parquet::Type::INT96:
      return ParquetType::timestamp;
    case parquet::Type::FLOAT:
      return ParquetType::float32;
    case parquet::Type::DOUBLE:
      return ParquetType::float64;
    default:
      return ParquetType::binary;
  }
}

inline ParquetColumn describe(const parquet::ColumnDescriptor& from) {
  ParquetColumn column{.name = from.path()->ToDotString(),
                       .field = from.path()->ToDotVector().at(0),
                       .type = type_of(from)};
  const parquet::LogicalType& meaning = *from.logical_type();
  if (meaning.is_decimal()) {
    column.scale = from.type_scale();
  } else if (meaning.is_time()) {
    column.scale = digits_of(static_cast<const parquet::TimeLogicalType&>(meaning).time_unit());
  } else if (meaning.is_timestamp()) {
    const auto& timestamp = static_cast<const parquet::TimestampLogicalType&>(meaning);
    column.scale = digits_of(timestamp.time_unit());
    column.is_utc = timestamp.is_adjusted_to_utc();
  } else if (from.physical_type() == parquet::Type::INT96) {
    column.scale = 6;
  }
  return column;
}

inline ParquetChunk describe(const parquet::ColumnChunkMetaData& from) {
  ParquetChunk chunk{.offset = from.data_page_offset(),
                     .stored_bytes = from.total_compressed_size(),
                     .bytes = from.total_uncompressed_size()};
  if (from.has_dictionary_page() && from.dictionary_page_offset() > 0) {
    chunk.offset = std::min(chunk.offset, from.dictionary_page_offset());
  }
  if (const auto statistics = from.statistics(); statistics && statistics->HasNullCount()) {
    chunk.nulls = statistics->null_count();
  }
  // The other two are the nulls' encodings.
  chunk.is_plain = from.compression() == parquet::Compression::UNCOMPRESSED &&
                   std::ranges::all_of(from.encodings(), [](parquet::Encoding::type encoding) {
                     return encoding == parquet::Encoding::PLAIN ||
                            encoding == parquet::Encoding::RLE ||
                            encoding == parquet::Encoding::BIT_PACKED;
                   });
  return chunk;
}

}  // namespace millrace::detail
