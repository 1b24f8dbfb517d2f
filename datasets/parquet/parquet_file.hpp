#pragma once

// Parquet files, read by libparquet in a module that is loaded on first use.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

enum class ParquetType : std::uint8_t {
  // In `ParquetBatch::integers`.
  boolean,
  integer,
  unsigned_integer,  ///< The same bits.
  date,              ///< Days since 1970.
  time,              ///< Since midnight, in units of 10^-scale seconds.
  timestamp,         ///< Since 1970, in such units.
  // In `reals`.
  float32,  ///< Half precision too.
  float64,
  // In `bytes`.
  decimal,  ///< As text, such as "-12.50".
  text,     ///< Not checked to be UTF-8.
  binary,
  uuid,
  /// Part of a list or a map. It cannot be read.
  list,
};

/// A leaf of the schema, so each member of a struct is a column.
struct ParquetColumn {
  /// With dots for a struct's member: "image.bytes".
  std::string name;
  /// The top level's name: "image".
  std::string field;
  ParquetType type = ParquetType::binary;
  int scale = 0;
  /// Whether a timestamp is in UTC, and not a wall clock's.
  bool is_utc = false;
};

/// One column of one row group.
struct ParquetChunk {
  std::int64_t offset = 0;
  std::int64_t stored_bytes = 0;
  /// After decompression. A dictionary's values count once.
  std::int64_t bytes = 0;
  /// -1 if the file does not say.
  std::int64_t nulls = -1;
  /// Whether every value lies in the file as it is: with no compression, dictionary or prefixes.
  bool is_plain = false;
};

struct ParquetRowGroup {
  std::int64_t rows = 0;
  /// One for each column.
  std::vector<ParquetChunk> chunks;
};

using ParquetMetadata = std::map<std::string, std::string>;

struct ParquetFooter {
  std::vector<ParquetColumn> columns;
  std::vector<ParquetRowGroup> row_groups;
  /// The rest is then empty.
  bool is_encrypted = false;
};

/// Some rows of a column. `is_null`, and the one vector that the type names, have an entry for
/// each.
struct ParquetBatch {
  std::vector<bool> is_null;
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> bytes;

  std::size_t size() const { return is_null.size(); }
};

/// Goes through a chunk on one thread, with a page and one read of the object in memory.
class ParquetCursor {
 public:
  virtual ~ParquetCursor() = default;

  /// Null after the last row. The batch and its bytes last until the next call. Throws
  /// `InputError` if the chunk is damaged, and whatever the object throws.
  virtual const ParquetBatch* next() = 0;
};

class ParquetSource;

/// Cheap to copy. Many threads use it at once, each with cursors of its own.
class ParquetFile {
 public:
  /// Reads the footer. Throws `InputError` if the object is no whole Parquet file, or if the module
  /// is absent.
  explicit ParquetFile(ObjectPtr object);

  const Object& object() const { return *object_; }
  const std::string& name() const { return object_->name(); }
  const std::vector<ParquetColumn>& columns() const { return footer_->columns; }
  const std::vector<ParquetRowGroup>& row_groups() const { return footer_->row_groups; }
  const ParquetMetadata& metadata() const { return *metadata_; }
  /// It may take a megabyte, in each of thousands of files.
  void forget_metadata() { metadata_ = std::make_shared<ParquetMetadata>(); }
  std::int64_t rows() const;
  std::optional<std::size_t> find_column(std::string_view name) const;
  /// The top level's names, for a message: "'id', 'text'".
  std::string field_names() const;

  /// It gives exactly the row group's rows, and may outlive the file. If the chunk's `stored` bytes
  /// are given, nothing else is read, and the values of a plain chunk are views of them.
  std::unique_ptr<ParquetCursor> read(std::size_t row_group, std::size_t column,
                                      std::string_view stored = {}) const;

 private:
  ObjectPtr object_;
  std::shared_ptr<const ParquetSource> source_;
  const ParquetFooter* footer_ = nullptr;
  std::shared_ptr<ParquetMetadata> metadata_ = std::make_shared<ParquetMetadata>();
};

/// Whether it ends in `.parquet`, `.parq` or `.pq`, in any case.
bool is_parquet_name(std::string_view name);

}  // namespace millrace::detail
