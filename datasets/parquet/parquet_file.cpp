#include <algorithm>
#include <filesystem>
#include <span>
#include <utility>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/io/file_kind.hpp>
#include <millrace/datasets/io/module_entry.hpp>
#include <millrace/datasets/parquet/parquet_file.hpp>
#include <millrace/datasets/parquet/parquet_module.hpp>

namespace millrace::detail {
namespace {

constexpr std::string_view encrypted_parquet =
    "is an encrypted Parquet file; decrypt it with the tool that wrote it";

/// Throws if the object's two ends show what is wrong with it.
void check_parquet_ends(const Object& object) {
  const std::int64_t count = std::min<std::int64_t>(object.size(), 512);
  const std::string head = start_of(object, count);
  const std::string tail = bytes_at(object, object.size() - count, count);
  if (tail.ends_with("PARE")) refuse(object.name(), std::string(encrypted_parquet));
  if (!head.starts_with("PAR")) {
    const std::string_view kind = kind_of_file(head);
    if (kind == "a Git LFS pointer") {
      refuse(object.name(), "is {}, not the data; run `git lfs pull` in its repository", kind);
    }
    if (kind.empty()) refuse(object.name(), "is not a Parquet file");
    refuse(object.name(), "is {}, not a Parquet file", kind);
  }
  if (!tail.ends_with("PAR1") || count < 12) {
    refuse(object.name(),
           "ends early ({} bytes), before its footer; copy or download it again, or wait until it "
           "is written",
           object.size());
  }
}

bool lies_in_file(const ParquetChunk& chunk, std::int64_t size) {
  return chunk.offset >= 0 && chunk.stored_bytes >= 0 && chunk.bytes >= 0 &&
         chunk.stored_bytes <= size - chunk.offset;
}

}  // namespace

ParquetFile::ParquetFile(ObjectPtr object) : object_(std::move(object)) {
  static const ModuleEntry module("parquet", "open", "Parquet");
  auto* const open = module.get<decltype(millrace_parquet_open)>();
  if (open == nullptr) {
    refuse(name(),
           "reading Parquet needs {}; use the Python package, or build Millrace from source with "
           "libparquet",
           module.absence());
  }
  try {
    open(object_, source_, *metadata_);
  } catch (const InputError&) {
    check_parquet_ends(*object_);
    throw;
  }
  footer_ = &source_->footer();
  if (footer_->is_encrypted) refuse(name(), std::string(encrypted_parquet));
  for (const ParquetRowGroup& group : row_groups()) {
    const auto is_there = [&](const auto& chunk) { return lies_in_file(chunk, object_->size()); };
    if (group.rows < 0 || group.rows > INT32_MAX || !std::ranges::all_of(group.chunks, is_there)) {
      refuse(name(), "its footer names data that is not in the file; copy or download it again");
    }
  }
}

std::int64_t ParquetFile::rows() const {
  std::int64_t rows = 0;
  for (const ParquetRowGroup& group : row_groups()) rows += group.rows;
  return rows;
}

std::optional<std::size_t> ParquetFile::find_column(std::string_view name) const {
  const auto found = std::ranges::find(columns(), name, &ParquetColumn::name);
  if (found == columns().end()) return std::nullopt;
  return found - columns().begin();
}

std::string ParquetFile::field_names() const {
  std::vector<std::string> names;
  for (const ParquetColumn& column : columns()) {
    std::string name = excerpt(column.field);
    if (names.empty() || names.back() != name) names.push_back(std::move(name));
  }
  return some_of(names, 12);
}

std::unique_ptr<ParquetCursor> ParquetFile::read(std::size_t row_group, std::size_t column,
                                                 std::string_view stored) const {
  if (columns().at(column).type == ParquetType::list) {
    refuse(name(), "column {} holds lists, not single values", excerpt(columns()[column].field));
  }
  return source_->read(row_group, column, stored);
}

bool is_parquet_name(std::string_view name) {
  return is_one_of(std::filesystem::path(name).extension().native(), {".parquet", ".parq", ".pq"});
}

}  // namespace millrace::detail
