#include <fstream>
#include <sstream>
#include <utility>

#include <fmt/format.h>

#include <millrace/base/atomic_file.hpp>
#include <millrace/devices/cuda/cudnn/plan_cache.hpp>

namespace millrace::cuda::cudnn {
namespace {

std::string digest_of(const std::string& text) {
  return fmt::format("{:016x}", std::hash<std::string>()(text));
}

}  // namespace

// The digest of the sources that describe graphs keeps one build from running another's.
PlanCache::PlanCache(std::filesystem::path folder, std::string platform)
    : folder_(std::move(folder)), platform_(std::move(platform) + ", graphs " MILLRACE_GRAPHS) {}

std::optional<std::string> PlanCache::load(const std::string& key) const {
  std::ifstream file(file_for(key), std::ios::binary);
  std::string line;
  std::getline(file, line);
  std::ostringstream plan;
  plan << file.rdbuf();
  if (line != first_line(key, plan.str())) return std::nullopt;
  return plan.str();
}

void PlanCache::store(const std::string& key, const std::string& plan) const try {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  write_text_file(file_for(key), first_line(key, plan) + '\n' + plan);
} catch (const WriteError&) {  // NOLINT(bugprone-empty-catch): the plan is compiled again
}

std::filesystem::path PlanCache::file_for(const std::string& key) const {
  return folder_ / (digest_of(platform_ + key) + ".plan");
}

std::string PlanCache::first_line(const std::string& key, const std::string& plan) const {
  return fmt::format("{}; {}; {}", platform_, key, digest_of(plan));
}

}  // namespace millrace::cuda::cudnn
