#pragma once

#include <exception>
#include <string>

#include <millrace/base/error.hpp>

namespace millrace {

/// A graph is wired wrongly, or has stalled.
class GraphError : public Error {
 public:
  using Error::Error;
};

/// Thrown by a stage that has a better name for the failed item than its number in the stream.
class ItemError : public Error {
 public:
  ItemError(std::string item, std::exception_ptr cause);

  const std::string& item() const { return item_; }
  const std::exception_ptr& cause() const { return cause_; }

 private:
  std::string item_;
  std::exception_ptr cause_;
};

/// What `Graph::run` throws when a stage has. It reads "decode, sample 17: the cause".
class StageError : public Error {
 public:
  /// `item` is empty for a failure before the first item or after the last.
  StageError(std::string stage, std::string item, std::exception_ptr cause);

  const std::string& stage() const { return stage_; }
  const std::string& item() const { return item_; }
  /// What the stage threw.
  const std::exception_ptr& cause() const { return cause_; }

 private:
  std::string stage_;
  std::string item_;
  std::exception_ptr cause_;
};

/// The cause of a `StageError` when a stage made no progress for `RunOptions::timeout`.
class TimedOut : public Error {
 public:
  using Error::Error;
};

/// What lies beneath every `StageError` and `ItemError` around `error`.
std::exception_ptr root_cause(const std::exception_ptr& error);

template <class Cause>
bool is_caused_by(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(root_cause(error));
  } catch (const Cause&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace millrace
