#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <millrace/base/detail/json.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/base/notice.hpp>
#include <millrace/datasets/hub.hpp>
#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/net/cache_files.hpp>
#include <millrace/datasets/net/hub_cache.hpp>
#include <millrace/datasets/net/hub_server.hpp>

namespace millrace {
namespace {
namespace fs = std::filesystem;

constexpr const char* whole_weights = "model.safetensors";
constexpr const char* shard_index = "model.safetensors.index.json";
constexpr std::chrono::seconds hub_lock_patience{14};

std::set<std::string> shards_named_in(const fs::path& index) {
  nlohmann::json json = detail::json_or_null(std::ifstream(index));
  if (!json.is_object() || !json["weight_map"].is_object()) {
    throw InputError(index.string() +
                     " is not JSON with a \"weight_map\"; delete it and try again");
  }
  std::set<std::string> names;
  for (const auto& shard : json["weight_map"]) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!detail::is_plain_name(name)) {
      throw InputError(index.string() + ": its \"weight_map\" must name files in the same folder");
    }
    names.insert(name);
  }
  return names;
}

/// Where MILLRACE_CACHE is HF_HOME, `hub/` is Hugging Face's, and serves only if it has the model.
detail::ModelFolder folder_of_model(const std::string& model,
                                    const detail::HuggingFaceCache& theirs) {
  detail::ModelFolder usual(cache_folder() / "hub" / model);
  if (!theirs.contains(usual.path()) || usual.has_files()) return usual;
  return detail::ModelFolder(cache_folder() / "millrace-hub" / model);
}

/// One model as this process sees it, with all files from one revision: that of our cache, else
/// that of Hugging Face's, else the first that the hub names. It changes only when that revision
/// cannot give a file, and only to one in which the files that are held or in use are the same.
class HubModel {
 public:
  explicit HubModel(const std::string& name)
      : name_(name), theirs_(name), ours_(folder_of_model(name, theirs_)), server_(name) {}

  /// Differs between two objects if the environment gave them other places.
  std::string places() const {
    return fmt::format("{}\n{}\n{}", ours_.path().string(), theirs_.folder().string(),
                       server_.address());
  }

  /// `find` returns the path of `file`, or an empty one if the model has none.
  fs::path give(const std::string& file, fs::path (HubModel::*find)(const std::string&)) {
    follow_caches();
    fs::path path = (this->*find)(file);
    if (std::exchange(revision_of_given_, revision_) != revision_) check_given_files();
    given_[path.filename() == shard_index ? shard_index : file] = path;
    return path;
  }

  fs::path optional_file(const std::string& file) {
    if (fs::path path = cached(file); !path.empty() || is_known_absent(file)) return path;
    try {
      return download(file, false);
    } catch (const NoNetworkError&) {
      if (fs::path path = theirs_.find(revision_, file); !path.empty()) {
        notice(
            fmt::format("{} is not of the same revision as the files in {}; delete that folder "
                        "to use one revision.",
                        path.string(), ours_.path().string()));
        return path;
      }
      const auto record = ours_.absence(file);
      if (!record || (detail::is_plain_name(*record) && !revision_.empty())) throw;
      return {};
    }
  }

  fs::path required_file(const std::string& file) {
    const fs::path path = optional_file(file);
    return path.empty() ? own_copy(file) : path;
  }

  fs::path weights(const std::string& whole) {
    if (fs::path path = cached(whole); !path.empty()) return path;
    fs::path index = cached(shard_index);
    if (index.empty()) {
      if (fs::path path = optional_file(whole); !path.empty()) return path;
      index = optional_file(shard_index);
    }
    // An older revision may have only a pickle. With neither file, the error is for the usual one.
    if (index.empty()) index = download(shard_index, true);
    if (index.empty()) return own_copy(whole);
    if (std::ranges::all_of(shards_named_in(index), [&](const std::string& shard) {
          return detail::is_intact(index.parent_path() / shard);
        })) {
      return index;
    }
    // The shards must lie beside their index, so a part of them in Hugging Face's cache is no use.
    index = own_copy(shard_index);
    for (const std::string& shard : shards_named_in(index)) own_copy(shard);
    return index;
  }

 private:
  void follow_caches() {
    if (std::string stored = ours_.revision(); !stored.empty()) revision_ = std::move(stored);
    if (revision_.empty()) revision_ = theirs_.revision();
  }

  /// Downloads that no revision was recorded for, as from a mirror.
  std::vector<std::string> unpinned_downloads() const {
    return ours_.revision().empty() ? ours_.downloads() : std::vector<std::string>{};
  }

  /// Empty if it is in neither cache.
  fs::path cached(const std::string& file) const {
    if (detail::is_intact(ours_.path() / file)) return ours_.path() / file;
    const fs::path found = theirs_.find(revision_, file);
    const auto differs = [&](const std::string& name) {
      const fs::path other = theirs_.find(revision_, name);
      return name != file && !other.empty() && !detail::have_same_bytes(other, ours_.path() / name);
    };
    return found.empty() || std::ranges::any_of(unpinned_downloads(), differs) ? fs::path() : found;
  }

  bool has_any_file() const { return ours_.has_files() || theirs_.has_files(revision_); }

  /// A 404 that names no commit may come from a wrong address, or a mirror with gaps. It counts
  /// once the model is known to exist, and only for that address, unless that hub has sent the
  /// files. A mirror that is a folder costs nothing to ask again.
  bool is_known_absent(const std::string& file) const {
    if (theirs_.lacks(revision_, file)) return true;
    const auto record = ours_.absence(file);
    if (!record || server_.address().starts_with("file:")) return false;
    if (detail::is_plain_name(*record)) return *record == revision_;
    if (!has_any_file()) return false;
    if (record->empty()) return ours_.revision().empty();  // as the first release wrote it
    return *record == server_.address() || *record == ours_.hub();
  }

  fs::path own_copy(const std::string& file) {
    fs::path path = ours_.path() / file;
    if (detail::is_intact(path)) return path;
    if ((is_known_absent(file) || download(file, false).empty()) && download(file, true).empty()) {
      std::rethrow_exception(last_absence_);
    }
    return path;
  }

  /// Returns the place in our cache, or an empty path if the model has no such file.
  /// `is_last_resort` asks the main branch, whatever the revision and the records of 404s are.
  fs::path download(const std::string& file, bool is_last_resort) {
    fs::path target = ours_.path() / file;
    check_downloads_are_allowed(target);
    std::error_code ignored;
    const bool is_damaged = fs::exists(target, ignored);
    const auto is_absent = [&] {
      follow_caches();
      return !is_last_resort && is_known_absent(file);
    };
    const detail::CacheLock lock(ours_.path(), hub_lock_patience, [&] {
      return (!is_damaged && fs::exists(target, ignored)) || is_absent();
    });
    const bool is_intact = detail::is_intact(target);
    if (is_absent() || is_intact) return is_intact ? target : fs::path();
    if (!std::exchange(has_asked_, true) && !has_any_file()) ours_.forget_absences();

    if (!ours_.absence(file)) {
      notice(fmt::format("Downloading {} of {} to {}", file, name_, target.string()));
    }
    detail::ResumableFile part(target, lock.is_held());
    const bool asks_main = is_last_resort || !unpinned_downloads().empty();
    const detail::HubReply reply = server_.download(file, asks_main ? "" : revision_, part);
    last_absence_ = reply.absence;
    if (reply.absence && is_last_resort) return {};
    if (!reply.revision.empty()) move_to(reply.revision, file);
    if (reply.absence) {
      ours_.record_absence(file, reply.revision, server_.address());
      return {};
    }
    ours_.publish(part, reply.revision, server_.is_mirror() ? "" : server_.address(),
                  reply.checksum);
    return target;
  }

  void check_downloads_are_allowed(const fs::path& target) const {
    for (const char* variable : {"MILLRACE_OFFLINE", "HF_HUB_OFFLINE"}) {
      if (!is_switched_on(variable)) continue;
      std::error_code ignored;
      throw NoNetworkError(fmt::format(
          "{} {} and {} forbids a download; unset it, or put the file there", target.string(),
          fs::exists(target, ignored) ? "fails its checksum" : "is missing", variable));
    }
    if (!theirs_.contains(target.parent_path())) return;
    throw InputError(fmt::format(
        "{} would be downloaded into Hugging Face's cache, which Millrace only reads; set "
        "MILLRACE_CACHE to a folder outside it",
        target.string()));
  }

  /// `wanted` is the file that only `revision` could give.
  void move_to(const std::string& revision, const std::string& wanted) {
    for (const std::string& file :
         revision == ours_.revision() ? std::vector<std::string>{} : ours_.downloads()) {
      if (file == wanted || server_.has_same(file, revision, ours_.path() / file)) continue;
      throw DownloadError(fmt::format(
          "cannot download {} of {}: the hub offers revision {}, and the cached {} is of another; "
          "delete {} to download the whole model again",
          wanted, name_, revision, file, ours_.path().string()));
    }
    revision_ = revision;
  }

  void check_given_files() {
    for (const auto& [file, before] : std::exchange(given_, {})) {
      const fs::path now = optional_file(file);
      if (now != before && !detail::have_same_bytes(now, before)) {
        throw DownloadError(fmt::format(
            "{} is now read at revision {}, where its {} differs from the one in use; run the "
            "command again",
            name_, revision_, file));
      }
      given_[file] = now;
    }
  }

  std::string name_;
  detail::HuggingFaceCache theirs_;
  detail::ModelFolder ours_;
  detail::HubServer server_;
  /// Empty while it is not known.
  std::string revision_;
  /// What callers have been told, with an empty path for an absent file.
  std::map<std::string, fs::path> given_;
  std::string revision_of_given_;
  std::exception_ptr last_absence_;
  bool has_asked_ = false;
};

fs::path fetch_from_hub(const std::string& model, const std::string& file,
                        fs::path (HubModel::*find)(const std::string&)) {
  if (std::ranges::count(model, '/') != 1 || !detail::is_plain_path(model)) {
    throw InputError(fmt::format(
        "'{}' does not name a model on the hub; write OWNER/NAME, such as timm/resnet18.a1_in1k",
        model));
  }
  if (!detail::is_plain_path(file)) {
    throw InputError(fmt::format(
        "'{}' does not name a file of {}; write its path in the model, such as model.safetensors",
        file, model));
  }
  struct Shared {
    HubModel model;
    std::mutex mutex;
  };
  static std::mutex mutex;
  static std::map<std::string, Shared> models;
  const HubModel fresh(model);
  std::unique_lock all_models(mutex);
  Shared& shared = models.try_emplace(fresh.places(), fresh).first->second;
  all_models.unlock();
  const std::scoped_lock lock(shared.mutex);
  return shared.model.give(file, find);
}

}  // namespace

fs::path fetch_hub_file(const std::string& model, const std::string& file) {
  return fetch_from_hub(model, file, &HubModel::required_file);
}

std::optional<fs::path> fetch_hub_file_if_there(const std::string& model, const std::string& file) {
  fs::path path = fetch_from_hub(model, file, &HubModel::optional_file);
  return path.empty() ? std::nullopt : std::optional(std::move(path));
}

fs::path fetch_hub_weights(const std::string& model) {
  return fetch_from_hub(model, whole_weights, &HubModel::weights);
}

}  // namespace millrace
