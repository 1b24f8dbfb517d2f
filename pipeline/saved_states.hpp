#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace millrace {

namespace detail {
class StatefulBody;
}

/// What a graph's stages save and restore (see stage.hpp). It is a handle, safe from any thread.
///
/// Stages run ahead of each other, so each saves as a *save point* passes it: an item whose
/// `save_point()` gives a number. The numbers never fall.
class SavedStates {
 public:
  /// Bytes by the stage's name.
  using States = std::map<std::string, std::string>;

  SavedStates();

  /// What the stages get in `restore`, before they start.
  void resume_from(States states) const;

  /// For the one stage that stores the states. Until it calls this, no stage is asked to save.
  void collect() const;
  /// Whether every stage that saves has passed this point.
  bool are_complete(std::int64_t point) const;
  /// The states at this point. It forgets those of earlier points.
  States at(std::int64_t point) const;

 private:
  friend class detail::StatefulBody;
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace millrace
