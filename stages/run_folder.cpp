#include <millrace/base/detail/process_mark.hpp>
#include <millrace/base/detail/write_guard.hpp>
#include <millrace/base/error.hpp>
#include <millrace/stages/detail/folder_lock.hpp>
#include <millrace/stages/detail/run_files.hpp>
#include <millrace/stages/run_folder.hpp>

namespace millrace {
namespace fs = std::filesystem;

fs::path RunFolder::checkpoint(std::int64_t step) const {
  return path_ / "checkpoints" / ("step-" + std::to_string(step) + ".h5");
}

namespace {

// A run was refused if this was there at its start. Now that it has work to save, it makes room.
void make_way_for(const RunFolder& folder, const fs::path& file) {
  try {
    if (!detail::run_file_at(folder, file) || detail::run_may_replace(folder, file)) return;
  } catch (const SystemError& error) {
    throw WriteError(error.what());
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a run can read what it wrote
  }
  detail::set_aside(folder, {file}, file.string() + ", which this run did not write,");
}

}  // namespace

std::map<std::int64_t, fs::path> RunFolder::checkpoints() const {
  std::map<std::int64_t, fs::path> found;
  try {
    found = detail::named_as_checkpoints(*this);
  } catch (const Error&) {
    return {};
  }
  std::erase_if(found, [this](const auto& one) {
    try {
      return !detail::run_may_replace(*this, one.second);
    } catch (const Error&) {
      return true;
    }
  });
  return found;
}

void RunFolder::remove_leftovers() const {
  detail::ask_guards(path_);
  std::error_code ignored;
  for (const fs::path& folder : {path_, checkpoint(0).parent_path()}) {
    for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
      const std::optional<fs::path> target = detail::target_of_temporary(file);
      if (target && detail::run_file_at(*this, *target)) fs::remove(file, ignored);
    }
  }
}

std::shared_ptr<void> RunFolder::lock() const {
  const auto held = std::make_shared<const detail::FolderLock>(path_);
  const RunFolder whole(fs::absolute(path_).lexically_normal());
  return detail::guard_writes(path_, [held, whole](const fs::path& file) {
    held->confirm();
    make_way_for(whole, file);
  });
}

}  // namespace millrace
