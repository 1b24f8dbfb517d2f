#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace millrace::detail {

struct PickleValue {
  enum class Kind : std::uint8_t { other, integer, text, list, dict, global, dtype, array };

  Kind kind = Kind::other;
  /// Of a dtype or an array: NumPy's letter for the type, such as 'u', and the byte order.
  char type = 0;
  bool big_endian = false;
  bool column_major = false;
  /// An integer, or the bytes in each element of a dtype or an array.
  std::int64_t number = 0;
  /// A string, bytes, a global's name without its module, or an array's elements.
  std::string_view text;
  /// A list or tuple, a dict's keys and values in turn, or an array's extents, which fit `text`.
  std::vector<const PickleValue*> items;

  /// A dict's value for `key`, or null.
  const PickleValue* find(std::string_view key) const;
  /// An element of an array of integers.
  std::int64_t element(std::size_t index) const;
};

/// The data in a Python pickle of protocol 2 to 5. Nothing is imported or called: the few functions
/// by which NumPy arrays and bytes are stored are known by name, and any other is refused.
class Pickle {
 public:
  /// `bytes` must outlive the object. Throws InputError.
  Pickle(std::string_view bytes, std::filesystem::path file);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }

 private:
  class Machine;
  using Kind = PickleValue::Kind;
  using Items = std::vector<const PickleValue*>;

  // These are in pickle_objects.cpp.
  PickleValue global(std::string_view module, std::string_view name) const;
  PickleValue call(const PickleValue& function, const PickleValue& arguments);
  void set_state(PickleValue& object, const PickleValue& state) const;
  PickleValue array(const PickleValue& dtype, const Items& extents, const PickleValue& bytes,
                    bool column_major) const;
  std::string_view latin1(std::string_view utf8);
  void require(bool sound) const;

  std::string_view bytes_;
  std::size_t at_ = 0;
  std::filesystem::path file_;
  /// Values only point at each other, so no depth or cycle matters when they are freed.
  std::deque<PickleValue> values_;
  std::deque<std::string> decoded_;
  std::size_t decoded_bytes_ = 0;
  const PickleValue* root_ = nullptr;
};

}  // namespace millrace::detail
