#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace millrace::detail {

/// An object in a JSON file from elsewhere. A null counts as absent, and a value of another type
/// than the one asked for is an `InputError` that names the file and the key.
class ConfigFile {
 public:
  explicit ConfigFile(std::filesystem::path file);

  const std::filesystem::path& path() const { return file_; }

  /// Null if it is absent.
  const nlohmann::json* find(const std::string& key) const;
  bool has(const std::string& key) const { return find(key) != nullptr; }
  std::vector<std::string> keys() const;

  /// An empty object if it is absent.
  ConfigFile object(const std::string& key) const;
  std::string text(const std::string& key, const std::string& usual = "") const;
  bool flag(const std::string& key, bool usual) const;
  double number(const std::string& key, double usual) const;
  /// A lone number is a list of one.
  std::vector<double> numbers(const std::string& key, std::vector<double> usual) const;

  /// The key and its value for a message, short and in ASCII.
  std::string shown(const std::string& key) const;
  [[noreturn]] void refuse_value(const std::string& key, const std::string& wanted) const;

 private:
  std::filesystem::path file_;
  /// Shares the whole document, since copying a deeply nested one would overflow the stack.
  std::shared_ptr<const nlohmann::json> object_;
};

}  // namespace millrace::detail
