#include <filesystem>
#include <utility>

#include <dlfcn.h>
#include <fmt/format.h>

#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/images/decoder_module.hpp>
#include <millrace/devices/backend/library_folder.hpp>

namespace millrace::detail {

DecoderModule::DecoderModule(const std::string& name, std::string title)
    : title_(std::move(title)) {
  const std::filesystem::path file = backend::library_folder() / ("libmillrace_" + name + ".so");
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored)) {
    problem_ = file.string() + " is missing";
    return;
  }
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library != nullptr) entry_ = dlsym(library, ("millrace_" + name + "_decode").c_str());
  if (entry_ == nullptr)
    throw SystemError(fmt::format("cannot load the {} module: {}", title_, dlerror()));
}

void DecoderModule::refuse_absent(const ImageFile& file) const {
  refuse(file.name,
         "is {} image, which needs Millrace's {} module ({}); save it as JPEG or PNG, or build "
         "Millrace from source",
         file.format_with_article(), title_, problem_);
}

}  // namespace millrace::detail
