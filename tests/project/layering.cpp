#include "project/layering.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <regex>
#include <set>
#include <sstream>

namespace millrace::testing {
namespace {

namespace fs = std::filesystem;

const std::map<std::string, std::set<std::string>> may_include = {
    {"base", {"base"}},
    {"pipeline", {"pipeline", "base"}},
    {"devices", {"devices", "base"}},
    {"datasets", {"datasets", "base", "devices"}},
    {"models", {"models", "base", "devices"}},
    {"stages", {"stages", "base", "pipeline", "devices", "datasets", "models"}},
    {"training", {"training", "base", "stages", "pipeline", "devices", "datasets", "models"}},
    {"apps", {"apps", "base", "training", "stages", "pipeline", "devices", "datasets", "models"}},
    {"python", {"python", "base", "training", "stages", "pipeline", "devices", "datasets"}},
};

std::string top_folder(const fs::path& file) {
  return file.begin()->string();
}

/// They have no more than a user has.
bool is_client(const fs::path& file) {
  return top_folder(file) == "apps" || top_folder(file) == "python";
}

bool is_directly_in_top_folder(const fs::path& file) {
  return std::distance(file.begin(), file.end()) == 2;
}

bool is_public_header(const fs::path& file) {
  return file.extension() == ".hpp" && is_directly_in_top_folder(file);
}

/// The C++ library's headers are the only ones with neither a folder nor a suffix.
bool is_standard(const std::string& header) {
  return header.find_first_of("./") == std::string::npos;
}

bool is_nvidias(const std::string& header) {
  const auto stems = {"cuda", "cublas", "cudnn", "nccl", "nvml", "nvrtc", "cub/", "thrust/"};
  return std::ranges::any_of(stems, [&](const char* stem) { return header.starts_with(stem); });
}

bool names_flow_graph(const std::string& code) {
  return code.find("tbb::flow") != std::string::npos ||
         code.find("tbb/flow_graph") != std::string::npos;
}

bool names_a_flag(const std::string& code) {
  static const std::regex in_a_text(R"(".*--[a-z].*")");
  return code.find("--") != std::string::npos && std::regex_search(code, in_a_text);
}

/// What an include directive names, with its opening bracket or quote; empty for other lines.
std::string included_by(const std::string& code) {
  std::string line = code;
  std::erase_if(line, [](char letter) { return letter == ' ' || letter == '\t'; });
  const std::string directive = "#include";
  if (!line.starts_with(directive + '<') && !line.starts_with(directive + '"')) return "";
  const std::string rest = line.substr(directive.size());
  return rest.substr(0, rest.find_first_of(">\"", 1));
}

std::string include_breach(const fs::path& file, const std::string& included) {
  const std::string header = included.substr(1);
  const bool by_full_name = header.starts_with("millrace/");
  if (!by_full_name && included.front() == '<') {
    if (is_public_header(file) && !is_standard(header)) {
      return "a public header may not include " + header;
    }
    if (is_nvidias(header) && !file.string().starts_with("devices/cuda/")) {
      return "only devices/cuda/ may include " + header;
    }
    return "";
  }
  const fs::path target =
      (by_full_name ? fs::path(header).lexically_relative("millrace") : file.parent_path() / header)
          .lexically_normal();
  if (target == "millrace.hpp" && file.string().starts_with("apps/examples/")) return "";
  if (!may_include.at(top_folder(file)).contains(top_folder(target))) {
    return top_folder(file) + "/ may not include " + target.string();
  }
  // Doctor's own parts are no secret of the library's.
  const bool is_doctors =
      file.string().starts_with("apps/doctor") && target.string().starts_with("apps/doctor/");
  if (is_client(file) && !is_public_header(target) && !is_doctors &&
      top_folder(target) != "python") {
    return top_folder(file) + "/ may include only public headers, not " + target.string();
  }
  if (is_public_header(file) && !by_full_name) {
    return "a public header must include " + header + " as <millrace/...>";
  }
  return "";
}

/// Follows the project's own headers, since a public header exposes whatever they include.
void check(const fs::path& file, const fs::path& judged_as, const Sources& sources,
           std::set<fs::path>& seen, std::vector<std::string>& breaches) {
  if (!sources.contains(file) || !seen.insert(file).second) return;
  std::istringstream lines(sources.at(file));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::string code = line.substr(0, line.find("//"));
    const std::string included = included_by(code);
    std::string breach = included.empty() ? "" : include_breach(judged_as, included);
    if (names_flow_graph(code) && top_folder(file) != "pipeline") {
      breach = "only pipeline/ may name tbb::flow";
    }
    if (is_client(file) && code.find("detail::") != std::string::npos)
      breach = top_folder(file) + "/ may not name anything of detail::";
    if (top_folder(file) == "pipeline" && names_a_flag(code))
      breach = "pipeline/ may not name a command-line flag";
    if (!breach.empty()) {
      const std::string through = file == judged_as ? "" : " (through " + judged_as.string() + ")";
      breaches.push_back(file.string() + ":" + std::to_string(number) + ": " + breach + through);
    } else if (is_public_header(judged_as) && included.starts_with("<millrace/")) {
      const fs::path next = fs::path(included.substr(1)).lexically_relative("millrace");
      if (!is_public_header(next)) check(next, judged_as, sources, seen, breaches);
    }
  }
}

}  // namespace

std::vector<std::string> layering_breaches(const Sources& sources) {
  std::vector<std::string> breaches;
  for (const auto& [file, text] : sources) {
    std::set<fs::path> seen;
    check(file, file, sources, seen, breaches);
  }
  return breaches;
}

}  // namespace millrace::testing
