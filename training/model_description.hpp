#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <millrace/datasets/image_data.hpp>

namespace millrace {

/// All that rebuilds a model and prepares its input. It is stored with the weights, as JSON, and a
/// resumed run must describe the same model. A key may be a path, as "input/mean".
class ModelDescription {
 public:
  using Value = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                             std::vector<double>, std::vector<std::string>>;

  ModelDescription();
  ModelDescription(const ModelDescription& other);
  ModelDescription(ModelDescription&& other) noexcept;
  ModelDescription& operator=(ModelDescription other) noexcept;
  ~ModelDescription();

  bool empty() const;
  bool has(const std::string& key) const;
  /// T is int, or a type of `Value`. Throws `InputError` if the key is absent or has another type.
  template <class T>
  T get(const std::string& key) const;
  void set(const std::string& key, const Value& value);

  /// The key "classes"; 0 unless the model is a classifier.
  std::int64_t class_count() const;
  /// They are named by number if no names were set.
  std::vector<ImageClass> classes() const;
  void set_classes(const std::vector<ImageClass>& classes);

  /// For Millrace's own code.
  struct Tree;
  Tree& tree();
  const Tree& tree() const;

 private:
  std::unique_ptr<Tree> tree_;
};

}  // namespace millrace
