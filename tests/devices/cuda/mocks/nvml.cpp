// libnvidia-ml.so.1 for the mocks' first three cards. Card N is 10 (N + 1) percent busy, but card
// 2 is split by MIG, for which NVML has no figure.

#include <array>
#include <atomic>
#include <cstdio>

namespace {

// The values of nvmlReturn_t.
enum Result : int { success = 0, uninitialized = 1, invalid = 2, unsupported = 3, not_found = 6 };

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

constexpr std::array<unsigned, 3> percents{10, 20, 0};
std::atomic<int> users = 0;

}  // namespace

extern "C" {

int nvmlInit_v2() {
  ++users;
  return success;
}

int nvmlShutdown() {
  if (users > 0) --users;
  return success;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, const unsigned** device) {
  if (users == 0) return uninitialized;
  unsigned domain = 0;
  unsigned bus = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the header gives this format.
  if (std::sscanf(address, "%x:%x:%*x.%*x", &domain, &bus) != 2) return invalid;
  const unsigned card = bus - 0x1a;
  if (domain != 0xd0b1 || card >= percents.size()) return not_found;
  *device = &percents.at(card);
  return success;
}

int nvmlDeviceGetUtilizationRates(const unsigned* device, Utilization* rates) {
  if (users == 0) return uninitialized;
  if (*device == 0) return unsupported;
  *rates = {*device, 99};
  return success;
}

/// For tests: how many starts lack their shutdown.
int nvml_mock_users() {
  return users;
}
}
