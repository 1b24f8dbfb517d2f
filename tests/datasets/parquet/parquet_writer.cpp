#include "datasets/parquet/parquet_writer.hpp"

#include <algorithm>
#include <memory>

#include <catch2/catch_test_macros.hpp>

#if MILLRACE_HAS_PARQUET
#include <arrow/io/file.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>
#endif

namespace millrace::testing {

#if MILLRACE_HAS_PARQUET
namespace {

using Type = ColumnToWrite::Type;

parquet::schema::NodePtr leaf(const std::string& name, Type type) {
  using Meaning = parquet::LogicalType;
  const auto node = [&](parquet::Type::type stored,
                        const std::shared_ptr<const Meaning>& meaning = Meaning::None()) {
    const auto repetition =
        type == Type::list ? parquet::Repetition::REPEATED : parquet::Repetition::OPTIONAL;
    return parquet::schema::PrimitiveNode::Make(name, repetition, meaning, stored);
  };
  switch (type) {
    case Type::text:
      return node(parquet::Type::BYTE_ARRAY, Meaning::String());
    case Type::binary:
      return node(parquet::Type::BYTE_ARRAY);
    case Type::boolean:
      return node(parquet::Type::BOOLEAN);
    case Type::uint32:
      return node(parquet::Type::INT32, Meaning::Int(32, false));
    case Type::float32:
      return node(parquet::Type::FLOAT);
    case Type::float64:
      return node(parquet::Type::DOUBLE);
    case Type::cents:
      return node(parquet::Type::INT64, Meaning::Decimal(18, 2));
    case Type::date:
      return node(parquet::Type::INT32, Meaning::Date());
    case Type::milliseconds:
      return node(parquet::Type::INT64, Meaning::Timestamp(false, Meaning::TimeUnit::MILLIS));
    case Type::int96:
      return node(parquet::Type::INT96);
    default:
      return node(parquet::Type::INT64);
  }
}

std::shared_ptr<parquet::schema::GroupNode> schema_of(const std::vector<ColumnToWrite>& columns) {
  using parquet::schema::GroupNode;
  parquet::schema::NodeVector fields;
  for (std::size_t at = 0; at < columns.size();) {
    const std::string prefix = columns[at].name.substr(0, columns[at].name.find('.') + 1);
    parquet::schema::NodeVector members;
    do {
      members.push_back(leaf(columns[at].name.substr(prefix.size()), columns[at].type));
      ++at;
    } while (at < columns.size() && !prefix.empty() && columns[at].name.starts_with(prefix));
    fields.push_back(prefix.empty() ? members[0]
                                    : GroupNode::Make(prefix.substr(0, prefix.size() - 1),
                                                      parquet::Repetition::OPTIONAL, members));
  }
  return std::static_pointer_cast<GroupNode>(
      GroupNode::Make("schema", parquet::Repetition::REQUIRED, fields));
}

void write_value(parquet::ColumnWriter& writer, const std::optional<std::string>& value) {
  const auto level = static_cast<std::int16_t>(writer.descr()->max_definition_level() - !value);
  const std::int16_t new_row = 0;
  const auto write = [&]<class Stored>(Stored, typename Stored::c_type stored) {
    static_cast<parquet::TypedColumnWriter<Stored>&>(writer).WriteBatch(1, &level, &new_row,
                                                                        &stored);
  };
  const std::string text = value.value_or("0");
  switch (writer.type()) {
    case parquet::Type::BOOLEAN:
      return write(parquet::BooleanType{}, text == "1");
    case parquet::Type::INT32:
      return write(parquet::Int32Type{}, static_cast<std::int32_t>(std::stoll(text)));
    case parquet::Type::INT64:
      return write(parquet::Int64Type{}, std::stoll(text));
    case parquet::Type::FLOAT:
      return write(parquet::FloatType{}, std::stof(text));
    case parquet::Type::DOUBLE:
      return write(parquet::DoubleType{}, std::stod(text));
    case parquet::Type::INT96: {
      const std::int64_t day = parquet::kMillisecondsPerDay;
      parquet::Int96 stamp{};
      stamp.value[2] = std::stoll(text) / day + parquet::kJulianToUnixEpochDays;
      parquet::Int96SetNanoSeconds(stamp, std::stoll(text) % day * 1'000'000);
      return write(parquet::Int96Type{}, stamp);
    }
    default:
      return write(parquet::ByteArrayType{}, parquet::ByteArray(text));
  }
}

}  // namespace

void write_parquet(const std::filesystem::path& file, const std::vector<ColumnToWrite>& columns,
                   const ParquetWriting& how) {
  parquet::WriterProperties::Builder properties;
  if (how.is_packed) {
    properties.compression(parquet::Compression::SNAPPY);
  } else {
    properties.disable_dictionary();
  }
  if (how.has_checksums) properties.enable_page_checksum();
  const auto metadata = std::make_shared<arrow::KeyValueMetadata>();
  for (const auto& [key, value] : how.metadata) metadata->Append(key, value);

  std::filesystem::create_directories(file.parent_path());
  const auto output = arrow::io::FileOutputStream::Open(file.string()).ValueOrDie();
  const auto writer =
      parquet::ParquetFileWriter::Open(output, schema_of(columns), properties.build(), metadata);
  const std::size_t rows = columns.at(0).values.size();
  for (std::size_t first = 0, group = 0; first < rows; ++group) {
    const std::size_t count = how.group_rows[std::min(group, how.group_rows.size() - 1)];
    const std::size_t end = std::min(rows, first + count);
    parquet::RowGroupWriter* group_writer = writer->AppendRowGroup();
    for (const ColumnToWrite& column : columns) {
      parquet::ColumnWriter& column_writer = *group_writer->NextColumn();
      for (std::size_t row = first; row < end; ++row) {
        write_value(column_writer, column.values.at(row));
      }
    }
    first = end;
  }
  writer->Close();
  REQUIRE(output->Close().ok());
}
#else
void write_parquet(const std::filesystem::path& /*file*/,
                   const std::vector<ColumnToWrite>& /*columns*/, const ParquetWriting& /*how*/) {
  SKIP("this build has no libparquet");
}
#endif

void write_parquet_images(const std::filesystem::path& file, const std::vector<std::string>& images,
                          const std::vector<int>& labels, const std::vector<std::string>& classes,
                          ParquetWriting how) {
  ColumnToWrite paths{.name = "image.path"};
  ColumnToWrite numbers{.name = "label", .type = ColumnToWrite::Type::int64};
  for (const int label : labels) {
    paths.values.emplace_back(std::to_string(paths.values.size()) + ".jpg");
    numbers.values.emplace_back(std::to_string(label));
  }
  std::string names;
  for (const std::string& name : classes) names += (names.empty() ? "\"" : ", \"") + name + '"';
  if (!classes.empty()) {
    how.metadata["huggingface"] =
        R"({"info": {"features": {"image": {"_type": "Image"}, "label": {"names": [)" + names +
        R"(], "_type": "ClassLabel"}}}})";
  }
  const ColumnToWrite bytes{.name = "image.bytes",
                            .values = {images.begin(), images.end()},
                            .type = ColumnToWrite::Type::binary};
  write_parquet(file, {bytes, paths, numbers}, how);
}

}  // namespace millrace::testing
