#include <filesystem>

#include <dlfcn.h>
#include <fmt/format.h>

#include <millrace/base/error.hpp>
#include <millrace/datasets/io/module_entry.hpp>
#include <millrace/devices/backend/library_folder.hpp>

namespace millrace::detail {

ModuleEntry::ModuleEntry(const std::string& name, const std::string& verb,
                         const std::string& title) {
  const std::filesystem::path file = backend::library_folder() / ("libmillrace_" + name + ".so");
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored)) {
    absence_ = fmt::format("Millrace's {} module ({} is missing)", title, file.string());
    return;
  }
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library != nullptr)
    entry_ = dlsym(library, fmt::format("millrace_{}_{}", name, verb).c_str());
  if (entry_ == nullptr)
    throw SystemError(fmt::format("cannot load the {} module: {}", title, dlerror()));
}

}  // namespace millrace::detail
