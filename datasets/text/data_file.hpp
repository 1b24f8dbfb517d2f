#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// A file of text or tokens. As a path, a remote one is its address without credentials. One
/// thread uses it at a time.
class DataFile : public std::filesystem::path {
 public:
  DataFile(path local) : path(std::move(local)) {}  // NOLINT: any path is one.
  explicit DataFile(const ObjectPtr& object)
      : path(object->name()), remote_(object->is_remote() ? object : nullptr) {}

  /// Null for a local file.
  const ObjectPtr& remote() const { return remote_; }
  ObjectPtr object() const;
  /// 0 if it is gone.
  std::int64_t stored_bytes() const;
  /// A remote one is fetched `fetch_bytes` at a time. The default is for a look at its start.
  InputFile open(std::size_t fetch_bytes = std::size_t{1} << 14U) const;
  /// By its name, or else by its first bytes, unless the name is one of text.
  bool is_parquet() const;
  bool holds_tokens() const;

 private:
  /// Empty if its name tells what it is, so that listing remote shards fetches none of them.
  std::string head_if_unknown() const;

  ObjectPtr remote_;
  mutable std::string remote_head_;
};

using FilePaths = std::vector<DataFile>;

/// A file of such a name is never passed over as binary: if it is no text, that is an error.
bool is_named_as_text(const std::filesystem::path& file);
/// As JSON or Parquet.
bool is_named_as_records(const std::filesystem::path& file);

}  // namespace millrace::detail
