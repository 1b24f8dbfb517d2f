#include <algorithm>
#include <sstream>

#include <unistd.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/devices/backend/cuda_search.hpp>

namespace millrace::backend {
namespace {

namespace fs = std::filesystem;

Folders split_at_colons(const std::string& text) {
  Folders folders;
  std::istringstream list(text);
  for (std::string entry; std::getline(list, entry, ':');) {
    if (!entry.empty()) folders.emplace_back(entry);
  }
  return folders;
}

/// The entries of a variable such as PATH.
Folders listed_in(const Host& host, const std::string& name) {
  return split_at_colons(host.variable(name));
}

/// Collects library folders in the order in which they are met.
class Search {
 public:
  void add_folder(const fs::path& folder) {
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (error || !fs::is_directory(real, error)) return;
    if (std::ranges::find(folders_, real) == folders_.end()) folders_.push_back(real);
  }

  void add_toolkit(const fs::path& prefix) {
    add_folder(prefix / "lib64");
    add_folder(prefix / "lib");
    for (const fs::path& target : entries_of(prefix / "targets")) add_folder(target / "lib");
  }

  void add_site_packages(const fs::path& packages) {
    // CUDA 13's wheels share a folder, and each of CUDA 12's has its own.
    for (const char* wheel : {"cu13", "cuda_runtime", "cublas", "cuda_nvrtc", "nccl", "cudnn"}) {
      add_folder(packages / "nvidia" / wheel / "lib");
    }
  }

  void add_python(const fs::path& prefix) {
    for (const char* lib : {"lib", "lib64"}) {
      for (const fs::path& python : entries_of(prefix / lib, "python3")) {
        add_site_packages(python / "site-packages");
        add_site_packages(python / "dist-packages");
      }
    }
  }

  /// The pythons that a folder on PATH starts.
  void add_pythons_in(const fs::path& folder) {
    for (const char* name : {"python3", "python"}) {
      std::error_code error;
      const fs::path real = fs::canonical(folder / name, error);
      if (error) continue;
      // A virtual environment's python is a link to another's, and each has its own packages.
      const fs::path prefix = folder / "..";
      add_python(prefix);
      add_python(real.parent_path().parent_path());
      // pyenv and its like put only shims on PATH.
      for (const fs::path& version : entries_of(prefix / "versions")) add_python(version);
    }
  }

  const Folders& folders() const { return folders_; }

 private:
  Folders folders_;
};

}  // namespace

Host Host::current() {
  Host host;
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      host.variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return host;
}

std::string Host::variable(const std::string& name) const {
  const auto found = variables.find(name);
  return found == variables.end() ? "" : found->second;
}

Folders entries_of(const fs::path& folder, std::string_view stem) {
  Folders found = detail::files_with_prefix(folder, stem);
  std::ranges::sort(found, [](const fs::path& left, const fs::path& right) {
    return strverscmp(left.c_str(), right.c_str()) > 0;
  });
  return found;
}

Folders chosen_cuda_folders(const Host& host) {
  Search search;
  for (const fs::path& entry : listed_in(host, "MILLRACE_CUDA_PATH")) {
    search.add_folder(entry);
    search.add_toolkit(entry);
    search.add_site_packages(entry);
    search.add_python(entry);
  }
  return search.folders();
}

Folders usual_cuda_folders(const Host& host, const std::string& run_path) {
  Search search;
  for (const fs::path& folder : listed_in(host, "LD_LIBRARY_PATH")) search.add_folder(folder);
  for (const fs::path& folder : split_at_colons(run_path)) search.add_folder(folder);
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    for (const fs::path& prefix : listed_in(host, name)) search.add_toolkit(prefix);
  }
  search.add_toolkit(host.root / "usr/local/cuda");
  for (const fs::path& prefix : entries_of(host.root / "usr/local", "cuda"))
    search.add_toolkit(prefix);
  search.add_toolkit(host.root / "opt/cuda");
  for (const char* folder : {"usr/local/lib", "usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib"}) {
    if (!entries_of(host.root / folder, "libcu").empty() ||
        !entries_of(host.root / folder, "libnccl").empty()) {
      search.add_folder(host.root / folder);
    }
  }

  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const fs::path& prefix : listed_in(host, name)) search.add_python(prefix);
  }
  for (const fs::path& packages : listed_in(host, "PYTHONPATH")) search.add_site_packages(packages);
  for (const fs::path& folder : listed_in(host, "PATH")) search.add_pythons_in(folder);
  for (const fs::path& prefix : listed_in(host, "PYTHONUSERBASE")) search.add_python(prefix);
  for (const fs::path& home : listed_in(host, "HOME")) search.add_python(home / ".local");
  search.add_python(host.root / "usr/local");
  search.add_python(host.root / "usr");
  return search.folders();
}

}  // namespace millrace::backend
