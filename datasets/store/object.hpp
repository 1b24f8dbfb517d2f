#pragma once

// Files on a disk, a web server or S3, behind one interface.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

using ByteSink = std::function<void(std::span<const std::byte>)>;

/// Many threads read it at once. A fault that may pass is retried. A change since it was listed,
/// and any other fault, throws a plain `Error` that names it, so that no sample takes the blame.
class Object {
 public:
  virtual ~Object() = default;

  /// A path, or an address without credentials or a query.
  virtual const std::string& name() const = 0;
  virtual std::int64_t size() const = 0;
  /// Changes whenever the content does.
  virtual std::string version() const = 0;
  virtual bool is_remote() const = 0;
  /// What tells it from others of the same name, as a query may. It holds no secret.
  virtual std::string variant() const { return ""; }
  /// `other`, with this object's `user:password@` if both are on one server. The result is for
  /// `list_objects` alone.
  virtual std::string with_login(const std::string& other) const { return other; }

  /// The range lies within `size`.
  virtual void read(std::int64_t offset, std::span<std::byte> into) const = 0;
  /// The same in one request, in pieces, each byte once and in order.
  virtual void stream(std::int64_t offset, std::int64_t count, const ByteSink& sink) const = 0;
  /// The range in memory, of which only the pages that are touched are read; null if it cannot be
  /// mapped. Hold it briefly: to touch a file that has shrunk ends the process.
  virtual std::shared_ptr<const char> map(std::int64_t /*offset*/, std::int64_t /*count*/) const {
    return nullptr;
  }
};

using ObjectPtr = std::shared_ptr<const Object>;

/// `most` bytes from `offset` on, or as many as there are.
inline std::string bytes_at(const Object& object, std::int64_t offset, std::int64_t most) {
  std::string bytes(std::clamp<std::int64_t>(object.size() - offset, 0, most), '\0');
  if (!bytes.empty()) object.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

inline std::string start_of(const Object& object, std::int64_t most) {
  return bytes_at(object, 0, most);
}

/// For `BlockPlace::origin`, to which a sample adds its place in the object.
inline std::uint64_t origin_of(const Object& object) {
  std::error_code error;
  const std::string place = std::filesystem::absolute(object.name(), error).lexically_normal();
  return std::hash<std::string>()(place + object.version());
}

/// Whether it starts with `http://`, `https://` or `s3://`.
bool is_address(std::string_view data);

/// Whether `data` is an address, or else names no file and has `{000..146}`, `{a,b}` or `::`.
bool is_shard_list(const std::string& data);

/// `data`, also a list, without what may be a secret: each address's `user:password@` and query.
std::string data_without_credentials(std::string_view data);

/// It is given what `Object::name` would be.
using NameFilter = std::function<bool(std::string_view name)>;

/// The objects that `data` names, in its order. A folder or an S3 prefix stands for those in and
/// below it that are `wanted`, by their names' bytes and without hidden ones. Throws `InputError`
/// if a named one is missing.
std::vector<ObjectPtr> list_objects(const std::string& data, const NameFilter& wanted);

}  // namespace millrace::detail
