#include <utility>

#include <millrace/datasets/memory_claim.hpp>

namespace millrace {
namespace {

thread_local const std::function<void(std::int64_t)>* handle_claim = nullptr;

}  // namespace

void claim_memory(std::int64_t bytes) {
  if (handle_claim != nullptr) (*handle_claim)(bytes);
}

detail::ClaimHandler::ClaimHandler(std::function<void(std::int64_t)> handle)
    : handle_(std::move(handle)), outer_(std::exchange(handle_claim, &handle_)) {}

detail::ClaimHandler::~ClaimHandler() {
  handle_claim = outer_;
}

}  // namespace millrace
