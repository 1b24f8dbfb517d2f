#include <map>
#include <mutex>

#include <millrace/datasets/net/fork_safe_mutex.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/datasets/store/signed_addresses.hpp>

namespace millrace::detail {
namespace {

std::map<std::string, std::string>& signed_addresses() {
  static std::map<std::string, std::string> by_public_text;
  return by_public_text;
}

}  // namespace

std::string set_credentials_aside(const std::string& data) {
  std::string shown = data_without_credentials(data);
  const std::scoped_lock lock(fork_safe_mutex());
  if (shown != data) signed_addresses()[shown] = data;
  return shown;
}

std::string with_credentials(const std::string& data) {
  const std::scoped_lock lock(fork_safe_mutex());
  const auto found = signed_addresses().find(data);
  return found == signed_addresses().end() ? data : found->second;
}

}  // namespace millrace::detail
