#include <chrono>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <unistd.h>

#include <millrace/base/detail/process_mark.hpp>
#include <millrace/datasets/text_data.hpp>

#include "apps/rhymes.hpp"
#include "datasets/loopback_server.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

/// Each text makes 64 kB of tokens, and the cache has room for two.
class TokenCache : protected Rhymes {
 protected:
  TokenCache() {
    for (const char* name : {"a", "b", "c"}) write_text(millrace_ / name, repeated(rhyme, 1000));
    millrace_.environment = {"MILLRACE_TOKEN_CACHE_GIB=0.00015"};
  }

  bool tokenizes(const std::string& data) const {
    const Exit exit = millrace_("inspect gpt2 --context 16 -d " + data);
    CAPTURE(exit.err);
    REQUIRE(exit.status == 0);
    return exit.err.find("Tokenizing") != std::string::npos;
  }

  /// Those that hold more than a vocabulary.
  std::vector<fs::path> entries() const {
    std::vector<fs::path> found;
    for (const fs::path& entry : fs::directory_iterator(cache_)) {
      if (exists(entry / "empty-records")) found.push_back(entry);
    }
    return found;
  }

  const fs::path cache_ = millrace_ / "cache/text";
};

TEST_CASE_METHOD(TokenCache,
                 "the token cache keeps to its limit, and the least recently used goes") {
  CHECK(tokenizes("a"));
  CHECK(tokenizes("b"));
  CHECK_FALSE(tokenizes("a"));
  CHECK(tokenizes("c"));
  CHECK_THAT(millrace_.text_of("stderr"), Catch::Matchers::ContainsSubstring("Evicted"));
  CHECK(entries().size() == 2);
  CHECK_FALSE(tokenizes("a"));
  CHECK(tokenizes("b"));
  millrace_.environment = {"MILLRACE_TOKEN_CACHE_GIB=lots"};
  millrace_.check_refused("inspect gpt2 -d a", "MILLRACE_TOKEN_CACHE_GIB is 'lots'");
}

TEST_CASE_METHOD(TokenCache, "texts over the cache's limit are tokenized once") {
  millrace_.environment = {"MILLRACE_TOKEN_CACHE_GIB=0"};
  CHECK(tokenizes("a --val-data b"));
  CHECK_FALSE(tokenizes("a --val-data b"));
  CHECK(tokenizes("c"));
  CHECK(entries().size() == 1);
}

TEST_CASE_METHOD(TokenCache,
                 "an edited text leaves no stale tokens, even if its characters change") {
  for (const char* added : {"X", "Y", "Z"}) {
    write_text(millrace_ / "a", repeated(rhyme, 40) + added);
    CHECK(tokenizes("a"));
    CHECK(entries().size() == 1);
  }
}

TEST_CASE_METHOD(TokenCache, "tokens that a process uses are not evicted") {
  const ScopedVariable cache("MILLRACE_CACHE", cache_.parent_path().string());
  const TextSource source{millrace_ / "a"};
  DatasetPtr windows = open_undivided_text(source, tokenizer_of(source).value(), 8).train;
  millrace_.environment = {"MILLRACE_TOKEN_CACHE_GIB=0"};
  CHECK(tokenizes("b"));
  CHECK(entries().size() == 2);
  windows.reset();
  CHECK(tokenizes("c"));
  CHECK(entries().size() == 1);
}

TEST_CASE_METHOD(TokenCache,
                 "what killed processes left in the token cache goes, and nothing else") {
  CHECK(tokenizes("a"));
  const fs::path entry = entries().at(0);
  // A mark's first eight digits tell the host, and the third eight the process.
  const auto running = [] { return detail::new_process_mark(); };
  const auto ended = [&] { return running().replace(16, 8, "40000000"); };
  const auto elsewhere = [&] { return running().replace(0, 8, "00000000"); };
  const auto left_by = [&](const std::string& name, int hours_ago) {
    const fs::path file = cache_ / "0123456789abcdef" / name;
    write_text(file, "tokens");
    last_write_time(file, last_write_time(file) - std::chrono::hours(hours_ago));
    return file;
  };
  const std::vector gone{left_by(".tokens.partial-" + ended(), 0), left_by(".lease-" + ended(), 0),
                         left_by(".tokens.partial-" + elsewhere(), 2), entry / "tokens"};
  const std::vector kept{left_by(".tokens.partial-" + running(), 2),
                         left_by(".tokens.partial-" + elsewhere(), 0), entry / "notes.txt",
                         entry / ".partial-notes", cache_ / "mine/tokens"};
  for (const fs::path& file : kept) {
    if (!exists(file)) write_text(file, "mine");
  }
  millrace_.environment = {"MILLRACE_TOKEN_CACHE_GIB=0"};
  CHECK(tokenizes("b"));
  for (const fs::path& file : gone) CHECK_FALSE(exists(file));
  for (const fs::path& file : kept) CHECK(exists(file));
}

}  // namespace
}  // namespace millrace::testing
