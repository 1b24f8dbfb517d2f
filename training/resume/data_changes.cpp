// What a resumed run does about training data that has changed.

#include <set>

#include <fmt/format.h>

#include <millrace/base/detail/text.hpp>
#include <millrace/base/error.hpp>
#include <millrace/datasets/folders/manifest.hpp>
#include <millrace/datasets/store/object.hpp>
#include <millrace/training/options/settings.hpp>
#include <millrace/training/resume/run_changes.hpp>

namespace millrace::detail {
namespace {

/// Adds "2 files are new (a, b)" to a list of such clauses.
void add_clause(std::string& text, const std::vector<std::string>& names, std::string_view one,
                std::string_view several, std::string_view state) {
  if (names.empty()) return;
  text += fmt::format("{}{} {} {} ({})", text.empty() ? "" : ", and ", names.size(),
                      names.size() == 1 ? one : several, state, some_of(names, 3));
}

void add_files(std::string& text, const std::vector<std::string>& names, std::string_view state) {
  add_clause(text, names, "file is", "files are", state);
}

std::string class_changes(const Json& before, const Json& now) {
  if (!before.contains("class_names") || before["class_names"] == now.value("class_names", Json()))
    return "";
  const auto only_in = [](const Json& one, const Json& other) {
    std::set<std::string> names;
    for (const ImageClass& each : classes_of(one)) names.insert(each.name);
    for (const ImageClass& each : classes_of(other)) names.erase(each.name);
    return std::vector(names.begin(), names.end());
  };
  std::string text;
  add_clause(text, only_in(now, before), "class is", "classes are", "new");
  add_clause(text, only_in(before, now), "class is", "classes are", "gone");
  return text.empty()
             ? "the classes have another order or other descriptions, as from another --classes"
             : text;
}

/// Those of `paths` that no fault names. The data may have moved since, so only the last folder of
/// `root` is compared, which tells a training file from its namesake in another split.
std::vector<std::string> not_at_fault(const std::string& root, std::vector<std::string> paths,
                                      const std::vector<std::string>& faults) {
  std::set<std::string_view> named;
  for (const std::string_view fault : faults) {
    for (std::size_t end = fault.find(": "); end != fault.npos; end = fault.find(": ", end + 1)) {
      for (std::size_t at = fault.find('/'); at < end; at = fault.find('/', at + 1)) {
        named.insert(fault.substr(at + 1, end - at - 1));
      }
    }
  }
  const std::string folder = std::filesystem::path(root).parent_path().filename().string() + "/";
  std::erase_if(paths, [&](const std::string& path) { return named.contains(folder + path); });
  return paths;
}

}  // namespace

std::string way_to_start_anew(const SavedModel& saved) {
  return "start a new run from these weights, with another --out and --init " + saved.file.string();
}

void check_same_data(const Run::State& run, const std::vector<std::string>& faults) {
  const SavedModel& saved = run.start.saved.value();
  const About& before = saved.about;
  const RunData& data = run.data;
  const auto refuse_if = [&](const std::string& difference, const std::string& cure = "") {
    if (difference.empty()) return;
    std::error_code unseen;
    const bool has_moved = before.data.starts_with('/') && !is_shard_list(before.data) &&
                           !std::filesystem::exists(before.data, unseen);
    const bool is_same_place = data.source == before.data || has_moved;
    std::string way_back = is_same_place ? "Put it back as it was" : "Pass --data " + before.data;
    if (!before.warning().empty())
      way_back = before.warning() + " Set MILLRACE_OFFLINE=1 for those";
    throw InputError(fmt::format("cannot resume: the training data in {} {}: {}. {}{}, or {}",
                                 data.source, is_same_place ? "has changed" : "is not the run's",
                                 difference, way_back, cure, way_to_start_anew(saved)));
  };
  refuse_if(class_changes(before.model, json_of(data.model)));

  const FileChanges changes = data.listing ? data.listing->changes : FileChanges{};
  std::string files;
  if (!changes.keeps_places()) {
    add_files(files, changes.added, "new");
    add_files(files, changes.gone, "gone");
    add_files(files, changes.relabelled, "in another class");
    add_files(files, changes.dropped, "no longer in the training set");
    refuse_if(files);
  }
  add_files(files, not_at_fault(changes.root, changes.rewritten, faults), "not the same inside");
  refuse_if(files, ", delete such files and pass --on-bad-sample skip");

  const std::vector<std::string> lost = not_at_fault(changes.root, changes.gone, faults);
  if (std::ssize(lost) > most_bad_samples(run.options.source, data.samples())) {
    add_files(files, lost, "gone");
    refuse_if(files, run.options.source.on_bad_sample == "fail" ? ", pass --on-bad-sample skip"
                                                                : ", raise --max-bad-samples");
  }

  if (before.fingerprint == data.fingerprint) return;
  const std::string size = data.size_in_words();
  refuse_if(before.size.empty() ? "its samples are others"
            : before.size == size
                ? "it has " + size + " as before, but some have other values, labels or places"
                : "it has " + size + ", and had " + before.size);
}

}  // namespace millrace::detail
