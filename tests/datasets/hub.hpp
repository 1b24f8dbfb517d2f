#pragma once

#include <map>
#include <optional>
#include <string>

#include <millrace/datasets/hub.hpp>

#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"
#include "datasets/retry_pauses.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace fs = std::filesystem;

inline const std::string files = "/me/net.v1/resolve/main/";
inline const std::string address = files + "model.safetensors";
/// Of "abc".
inline const std::string sha256 =
    "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
inline const std::string other_hash(64, 'f');

inline std::string header(const std::string& name, const std::string& tag) {
  return name + ": \"" + tag + "\"\r\n";
}

inline fs::path fetch_model() {
  return fetch_hub_file("me/net.v1", "model.safetensors");
}

inline std::optional<fs::path> fetch_if_there() {
  return fetch_hub_file_if_there("me/net.v1", "model.safetensors");
}

inline fs::path fetch_weights() {
  return fetch_hub_weights("me/net.v1");
}

inline fs::path fetch_config() {
  return fetch_hub_file("me/net.v1", "config.json");
}

using Files = std::map<std::string, std::string>;

inline Files model_of(const std::string& config, const std::string& weights) {
  return {{"config.json", config}, {"model.safetensors", weights}};
}

inline const std::string index_name = "model.safetensors.index.json";
inline const std::string two_shards =
    R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}})";

/// Empty caches, a hub, and a second server for its large files.
struct Hub {
  ScratchFolder home;
  LoopbackServer hub, storage;
  ScopedVariable cache_variable{"MILLRACE_CACHE", home / "cache"};
  ScopedVariable their_cache{"HF_HUB_CACHE", home / "theirs"};
  ScopedVariable endpoint{"HF_ENDPOINT", hub.url() + "/"};
  ScopedVariable mirror{"MILLRACE_MIRROR", storage.url()};
  ScopedVariable no_token{"HF_TOKEN", std::nullopt};
  ScopedVariable online{"MILLRACE_OFFLINE", std::nullopt};
  ScopedVariable hub_online{"HF_HUB_OFFLINE", "OFF"};
  ScopedVariable no_proxy{"no_proxy", "*"};
  Notices notices;
  RetryPauses pauses;
  fs::path file = home / "cache/hub/me/net.v1/model.safetensors";

  void serve_from_storage(const Reply& reply) {
    hub.serve(address, {.status = 302,
                        .location = storage.url() + "/blob",
                        .headers = header("X-Linked-ETag", sha256)});
    storage.serve("/blob", reply);
  }
  void check_nothing_is_left() const {
    for (const auto& entry : fs::directory_iterator(file.parent_path())) {
      const fs::path name = entry.path().filename();
      CHECK((name == ".failed" || name.extension() == ".absent"));
    }
  }
  /// Puts files into Hugging Face's cache, as its main branch.
  fs::path fill_theirs(const std::string& commit, const Files& contents) const {
    const fs::path folder = home / "theirs/models--me--net.v1";
    write_text(folder / "refs/main", commit);
    for (const auto& [name, text] : contents)
      write_text(folder / "snapshots" / commit / name, text);
    return folder / "snapshots" / commit;
  }
  /// As the first release left a download: with no revision.
  void put_unpinned(const std::string& name, const std::string& text) const {
    write_text(file.parent_path() / name, text);
    write_text(file.parent_path() / ("." + name + ".checksum"), "\n");
  }
};

}  // namespace millrace::testing
