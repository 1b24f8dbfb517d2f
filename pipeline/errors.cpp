#include <utility>

#include <millrace/pipeline/errors.hpp>

namespace millrace {
namespace {

std::string message_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return "failed without giving a cause";
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "threw something that is not a std::exception";
  }
}

}  // namespace

ItemError::ItemError(std::string item, std::exception_ptr cause)
    : Error(item + ": " + message_of(cause)), item_(std::move(item)), cause_(std::move(cause)) {}

StageError::StageError(std::string stage, std::string item, std::exception_ptr cause)
    : Error(stage + (item.empty() ? "" : ", " + item) + ": " + message_of(cause)),
      stage_(std::move(stage)),
      item_(std::move(item)),
      cause_(std::move(cause)) {}

std::exception_ptr root_cause(const std::exception_ptr& error) {
  std::exception_ptr cause;
  try {
    std::rethrow_exception(error);
  } catch (const StageError& in_stage) {
    cause = in_stage.cause();
  } catch (const ItemError& of_item) {
    cause = of_item.cause();
  } catch (...) {
    return error;
  }
  return cause ? root_cause(cause) : error;
}

}  // namespace millrace
