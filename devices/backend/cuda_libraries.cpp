#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <iterator>
#include <set>

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <millrace/devices/backend/cuda_libraries.hpp>
#include <millrace/devices/backend/cuda_versions.hpp>

namespace millrace::backend {
namespace {

namespace fs = std::filesystem;

/// What a copy of a library says of itself.
struct Answer {
  int version = 0;
  /// The major version of CUDA that it was built for; 0 if its name says so.
  int cuda = 0;
  std::array<char, 512> failure{};
};

/// cuDNN opens its parts by name, for which LD_LIBRARY_PATH comes before its own folder. All of
/// them link against the graph part, and some against the ops.
std::vector<fs::path> parts_of(const fs::path& file) {
  if (!file.filename().string().starts_with("libcudnn.")) return {};
  const auto part = [&](const std::string& name) {
    return file.parent_path() / ("libcudnn_" + name + ".so" + file.extension().string());
  };
  std::vector parts{part("graph"), part("ops")};
  std::ranges::copy_if(entries_of(file.parent_path(), "libcudnn_"), std::back_inserter(parts),
                       [&](const fs::path& other) {
                         return other.stem().extension() == ".so" &&
                                other.extension() == file.extension();
                       });
  return parts;
}

/// Null if it or a part does not load.
void* open_with_parts(const fs::path& file) {
  for (const fs::path& part : parts_of(file)) {
    if (dlopen(part.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) return nullptr;
  }
  return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

/// A part that cuDNN has opened besides the loaded ones, or empty. It first asks for a name with
/// its whole version, which another copy of that version may answer to, and then has two of each
/// part.
std::string stray_part(void* library, const fs::path& folder) {
  const link_map* loaded = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  for (; loaded != nullptr; loaded = loaded->l_next) {
    const fs::path file = loaded->l_name;
    if (file.filename().string().starts_with("libcudnn_") && file.parent_path() != folder)
      return file;
  }
  return "";
}

/// NCCL tells it only in its banner, as "NCCL version 2.28.9+cuda13.0".
int cuda_of_nccl(const fs::path& file) {
  std::ifstream bytes(file, std::ios::binary);
  for (std::string text; std::getline(bytes, text, '\0');) {
    const std::size_t mark = text.find("+cuda");
    if (mark == std::string::npos || text.find("NCCL version") > mark) continue;
    return static_cast<int>(std::strtol(text.c_str() + mark + 5, nullptr, 10));
  }
  return 0;
}

/// Loads the copy, and calls whichever of the libraries' functions for a version it has.
Answer load_and_ask(const fs::path& file) {
  Answer answer;
  void* library = open_with_parts(file);
  if (library == nullptr) {
    loader_error().copy(answer.failure.data(), answer.failure.size() - 1);
    return answer;
  }
  const auto call = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    auto* function = reinterpret_cast<std::size_t (*)(Arguments...)>(dlsym(library, name));
    return function != nullptr ? static_cast<int>(function(arguments...)) : 0;
  };
  const std::string name = file.filename();
  if (name.starts_with("libcudart.")) call("cudaRuntimeGetVersion", &answer.version);
  if (name.starts_with("libcublasLt.")) answer.version = call("cublasLtGetVersion");
  if (name.starts_with("libnvrtc.")) call("nvrtcVersion", &answer.cuda, &answer.version);
  if (name.starts_with("libcudnn.")) {
    answer = {call("cudnnGetVersion"), call("cudnnGetCudartVersion") / 1000};
    if (const std::string stray = stray_part(library, file.parent_path()); !stray.empty()) {
      ("it would be mixed with " + stray).copy(answer.failure.data(), answer.failure.size() - 1);
    }
  }
  if (name.starts_with("libnccl.")) {
    call("ncclGetVersion", &answer.version);
    answer.cuda = cuda_of_nccl(file);
  }
  return answer;
}

/// In a child process, because these libraries cannot be unloaded, and the first copy that is
/// loaded would answer to the name for good. A damaged one may also crash.
Answer ask(const fs::path& file) {
  constexpr unsigned patience_seconds = 120;
  Answer answer{.failure = {"it could not be asked for its version"}};
  void* shared =
      mmap(nullptr, sizeof(Answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return answer;
  auto* slot = new (shared) Answer(answer);
  if (const pid_t child = fork(); child == 0) {
    for (const int fatal : {SIGALRM, SIGABRT, SIGBUS, SIGSEGV})
      std::ignore = signal(fatal, SIG_DFL);
    alarm(patience_seconds);
    *slot = load_and_ask(file);
    _exit(0);
  } else if (child > 0) {
    std::ignore = TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  }
  answer = *slot;
  munmap(shared, sizeof(Answer));
  return answer;
}

/// Empty if it suits.
std::string objection_to(const std::string& name, const Answer& answer, int major) {
  if (answer.failure[0] != 0) return answer.failure.data();
  // NCCL holds its own runtime, which any later driver serves. cuDNN opens cuBLASLt and NVRTC.
  const bool suits = name.starts_with("libnccl.") ? answer.cuda <= major
                                                  : answer.cuda == 0 || answer.cuda == major;
  return suits ? "" : fmt::format("it is for CUDA {}, not {}", answer.cuda, major);
}

int oldest_version_of(const std::string& name) {
  if (name.starts_with("libcudnn.")) return oldest_cudnn;
  return name.starts_with("libnccl.") ? oldest_nccl : 0;
}

}  // namespace

bool load_newest(const std::string& name, int major, const Folders& chosen, const Folders& usual,
                 std::string& report) {
  if (dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) return true;
  fs::path newest;
  int newest_version = -1;
  std::set<fs::path> suitable;
  for (const Folders* folders : {&chosen, &usual}) {
    for (const fs::path& folder : *folders) {
      std::error_code missing;
      const fs::path real = fs::canonical(folder / name, missing);
      if (suitable.contains(real)) continue;
      report += "\n  " + folder.string();
      if (missing) continue;
      const Answer answer = ask(folder / name);
      if (const std::string objection = objection_to(name, answer, major); !objection.empty()) {
        report += ": " + objection;
        continue;
      }
      suitable.insert(real);
      if (answer.version <= newest_version) continue;
      newest = folder / name;
      newest_version = answer.version;
    }
    if (newest_version >= oldest_version_of(name)) break;
  }
  if (newest.empty()) return false;
  if (open_with_parts(newest) != nullptr) return true;
  report += "\n  " + loader_error();
  return false;
}

std::string loader_error() {
  const char* text = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread
  return text != nullptr ? text : "no reason given";
}

}  // namespace millrace::backend
