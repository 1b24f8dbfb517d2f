#include <algorithm>
#include <fstream>
#include <string_view>

#include <dlfcn.h>
#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/cuda_libraries.hpp>
#include <millrace/devices/backend/cuda_loader.hpp>
#include <millrace/devices/backend/cuda_versions.hpp>
#include <millrace/devices/backend/elf_links.hpp>
#include <millrace/devices/backend/library_folder.hpp>

namespace millrace {
namespace backend {
namespace {

namespace fs = std::filesystem;

void* open_library(const fs::path& file) {
  return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

template <class Function>
Function* function_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

bool is_there(const fs::path& file) {
  std::error_code error;
  return fs::exists(file, error);
}

bool has_kernel_driver(const Host& host) {
  return is_there(host.root / "proc/driver/nvidia/version");
}

/// Returns the version of CUDA that it supports.
int require_driver(const CudaFiles& files, const Host& host) {
  void* driver = open_library(files.driver);
  if (driver == nullptr && has_kernel_driver(host)) {
    throw InputError(fmt::format(
        "the NVIDIA driver is running, but its library does not load ({}); start the container "
        "with its GPUs (docker run --gpus all, apptainer --nv), or pass --devices cpu",
        loader_error()));
  }
  if (driver == nullptr) {
    throw InputError(fmt::format(
        "no NVIDIA driver is installed ({} was not found); install driver {} or newer, or pass "
        "--devices cpu",
        files.driver, oldest_driver(oldest_cuda)));
  }
  int version = 0;
  auto* get_version = function_in<int(int*)>(driver, "cuDriverGetVersion");
  if (get_version == nullptr || get_version(&version) != 0) {
    throw InputError(fmt::format(
        "{} is not a working NVIDIA driver; take the toolkit's stubs folder off LD_LIBRARY_PATH, "
        "or pass --devices cpu",
        files.driver));
  }
  if (version < oldest_cuda) {
    throw InputError(fmt::format(
        "the NVIDIA driver supports CUDA {}, but Millrace needs CUDA {}; install driver {} or "
        "newer, or pass --devices cpu",
        cuda_version_text(version), oldest_cuda / 1000, oldest_driver(oldest_cuda)));
  }
  return version;
}

/// The major version of the CUDA runtime that a back end links against, or 0 for none.
int cuda_of(const ElfLinks& links) {
  constexpr std::string_view runtime = "libcudart.so.";
  for (const std::string& name : links.needed) {
    if (name.starts_with(runtime)) return std::stoi(name.substr(runtime.size()));
  }
  return 0;
}

void* open_with_libraries(const fs::path& back_end, const ElfLinks& links, const Host& host) {
  const Folders chosen = chosen_cuda_folders(host);
  if (const std::string list = host.variable("MILLRACE_CUDA_PATH");
      chosen.empty() && !list.empty()) {
    throw InputError("MILLRACE_CUDA_PATH names no folder (" + list + "); correct or unset it");
  }
  if (const int major = cuda_of(links); major > 0) {
    const Folders usual = usual_cuda_folders(host, links.run_path);
    // cuDNN opens NVRTC by name, to compile batch norm, pooling and attention. It can do without.
    std::string ignored;
    load_newest(fmt::format("libnvrtc.so.{}", major), major, chosen, usual, ignored);
    // Each comes after those that it needs.
    for (const char* stem : {"libcudart.", "libcublasLt.", "libcudnn.", "libnccl."}) {
      for (const std::string& name : links.needed) {
        std::string report;
        if (!name.starts_with(stem) || load_newest(name, major, chosen, usual, report)) continue;
        // The system's loader may know of another place, unless it would take a copy that is wrong.
        if (report.find(": ") == std::string::npos && open_library(name) != nullptr) continue;
        throw InputError(fmt::format(
            "the CUDA back end needs {0} for CUDA {1}; install CUDA {1}, cuDNN and NCCL (PyTorch's "
            "CUDA {1} wheels bring them), or list their folders in MILLRACE_CUDA_PATH{2}{3}",
            name, major, report.empty() ? "" : "\nThese folders were tried:", report));
      }
    }
  }
  if (void* library = open_library(back_end)) return library;
  throw InputError(
      fmt::format("the CUDA back end does not load ({}); list the folders of a recent CUDA, cuDNN "
                  "and NCCL in MILLRACE_CUDA_PATH",
                  loader_error()));
}

const CudaBackEnd& back_end_in(void* library, const fs::path& file) {
  auto* version = function_in<decltype(millrace_cuda_version)>(library, "millrace_cuda_version");
  auto* back_end = function_in<decltype(millrace_cuda_back_end)>(library, "millrace_cuda_back_end");
  if (version == nullptr || back_end == nullptr) {
    throw InputError(file.string() +
                     " is not Millrace's CUDA back end; check MILLRACE_CUDA_BACK_END");
  }
  if (std::string_view(version()) != MILLRACE_VERSION) {
    throw InputError(
        fmt::format("{} belongs to Millrace {}, but this is {}; build or install the two together",
                    file.string(), version(), MILLRACE_VERSION));
  }
  return *back_end();
}

}  // namespace

const CudaBackEnd& load_cuda_back_end(const CudaFiles& files, const Host& host) {
  const fs::path named = host.variable("MILLRACE_CUDA_BACK_END");
  const fs::path file = named.empty() ? files.back_end : named;
  const ElfLinks links = read_elf_links(file);
  if (named.empty()) {
    // The driver comes first, so that a machine without one never maps the large libraries.
    const int driver = require_driver(files, host);
    if (!is_there(file)) {
      throw InputError(fmt::format(
          "this Millrace was built without CUDA ({} is missing); build it with ./run on this "
          "machine, without MILLRACE_CUDA=OFF, or pass --devices cpu",
          file.string()));
    }
    if (const int major = cuda_of(links); driver / 1000 < major) {
      throw InputError(fmt::format(
          "the NVIDIA driver supports CUDA {}, but this Millrace was built for CUDA {}; build it "
          "with MILLRACE_CUDA={} ./run, or install driver {} or newer",
          cuda_version_text(driver), major, driver / 1000, oldest_driver(1000 * major)));
    }
  } else if (!is_there(file)) {
    throw InputError("MILLRACE_CUDA_BACK_END names " + file.string() +
                     ", which is missing; correct or unset it");
  }
  return back_end_in(open_with_libraries(fs::absolute(file), links, host), file);
}

bool shows_nvidia_gpu(const Host& host) {
  const auto is_gpu = [](const fs::path& device) {
    std::string vendor;
    std::string kind;
    std::ifstream(device / "vendor") >> vendor;
    std::ifstream(device / "class") >> kind;
    return vendor == "0x10de" && kind.starts_with("0x03");  // a display or 3D controller
  };
  return has_kernel_driver(host) ||
         std::ranges::any_of(entries_of(host.root / "sys/bus/pci/devices"), is_gpu);
}

const CudaBackEnd& cuda_back_end() {
  static const CudaBackEnd* const loaded =
      &load_cuda_back_end({.back_end = library_folder() / "libmillrace_cuda.so"}, Host::current());
  return *loaded;
}

bool may_have_gpu() {
  // A back end that is named outright needs no driver, and `auto` must try it.
  const Host host = Host::current();
  return !host.variable("MILLRACE_CUDA_BACK_END").empty() || shows_nvidia_gpu(host) ||
         open_library(CudaFiles{}.driver) != nullptr;
}

}  // namespace backend

Versions cuda_library_versions() {
  gpu_count();  // to throw if there is none
  return backend::cuda_back_end().versions();
}

int gpu_count() {
  return backend::cuda_back_end().device_count();
}

bool has_peer_access(int gpu, int other) {
  return backend::cuda_back_end().has_peer_access(gpu, other);
}

}  // namespace millrace
