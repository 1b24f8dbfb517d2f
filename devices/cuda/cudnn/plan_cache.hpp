#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace millrace::cuda::cudnn {

/// Compiled plans on disk, as cuDNN serialises them. It only saves time: a file that is missing or
/// damaged counts as absent, and one that cannot be written is left out.
class PlanCache {
 public:
  /// `platform` names all that a plan depends on besides its key.
  PlanCache(std::filesystem::path folder, std::string platform);

  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& plan) const;

 private:
  std::filesystem::path file_for(const std::string& key) const;
  std::string first_line(const std::string& key, const std::string& plan) const;

  std::filesystem::path folder_;
  std::string platform_;
};

}  // namespace millrace::cuda::cudnn
