#pragma once

// A shard's index is a file in the cache, named after the shard and the label column. It holds a
// stamp with the shard's size and version, then the fields in this machine's byte order, then a
// CRC-32.

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include <millrace/base/error.hpp>
#include <millrace/datasets/store/object.hpp>

namespace millrace::detail {

/// Writes or reads the fields of an index, so that both follow one list. A struct that cannot be
/// copied as bytes gives that list in `code_fields(IndexCodec&, Struct&)`.
class IndexCodec {
 public:
  explicit IndexCodec(std::string& output) : output_(&output) {}
  explicit IndexCodec(std::string_view input) : input_(input) {}

  void operator()(auto&... fields) { (code(fields), ...); }

 private:
  void code_bytes(void* data, std::size_t size) {
    if (size == 0) return;
    if (output_ != nullptr) {
      output_->append(static_cast<const char*>(data), size);
      return;
    }
    require(size);
    std::memcpy(data, input_.data(), size);
    input_.remove_prefix(size);
  }

  void require(std::size_t size) const {
    if (output_ == nullptr && size > input_.size()) throw InputError("an index ends early");
  }

  template <class Field>
  void code(Field& field) {
    if constexpr (std::is_trivially_copyable_v<Field>) {
      code_bytes(&field, sizeof field);
    } else if constexpr (!requires { field.size(); }) {
      code_fields(*this, field);
    } else {
      std::uint64_t size = field.size();
      code(size);
      require(size);
      field.resize(size);
      if constexpr (std::is_trivially_copyable_v<typename Field::value_type>) {
        code_bytes(field.data(), size * sizeof field[0]);
      } else {
        for (auto& element : field) code(element);
      }
    }
  }

  std::string* output_ = nullptr;
  std::string_view input_;
};

class IndexFile {
 public:
  /// `format` is the kind of index and its version.
  IndexFile(std::string_view format, const Object& shard, const std::string& label_column);

  std::filesystem::path folder() const { return path_.parent_path(); }

  /// Nothing if it is missing, out of date or damaged.
  template <class Index>
  std::optional<Index> load() const try {
    const std::optional<std::string> fields = read_fields();
    if (!fields) return {};
    Index index;
    IndexCodec(std::string_view(*fields))(index);
    return index;
  } catch (const Error&) {
    return {};
  }

  /// Throws `DownloadError`.
  void save(auto& index) const {
    if (path_.empty()) return;
    std::string bytes = stamp_;
    IndexCodec{bytes}(index);
    write(bytes);
  }

 private:
  std::optional<std::string> read_fields() const;
  void write(std::string& bytes) const;

  std::string stamp_;
  std::filesystem::path path_;
};

}  // namespace millrace::detail
