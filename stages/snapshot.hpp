#pragma once

#include <functional>
#include <memory>

#include <millrace/models/model_state.hpp>

namespace millrace {

/// A step's `ModelState`, or none. Copies share it, and any thread may read it.
///
/// The first read puts its tensors into PyTorch's axis order. That takes a large model seconds, for
/// which the devices would stand idle if `readback` did it.
class Snapshot {
 public:
  Snapshot() = default;
  /// The first read calls `arrange`, and so does the next if that throws.
  explicit Snapshot(ModelState state, std::function<void(ModelState&)> arrange = {});

  explicit operator bool() const { return shared_ != nullptr; }
  /// Throws an `Error` if there is none.
  const ModelState& operator*() const;
  const ModelState* operator->() const { return &**this; }

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace millrace
