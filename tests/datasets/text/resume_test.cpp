// Tokenizing goes on after an interruption, and never mixes two results.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <millrace/base/detail/process_mark.hpp>
#include <millrace/datasets/download.hpp>

#include "datasets/text/corpus.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

/// While it lives, a write past `bytes` fails as on a full disk.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

/// A remote object that fails to give the byte at `fails_at`.
class FailingObject : public detail::Object {
 public:
  explicit FailingObject(const fs::path& file)
      : name_("s3://bucket/" + file.filename().string()), content_(read_text(file)) {}

  const std::string& name() const override { return name_; }
  std::int64_t size() const override { return std::ssize(content_); }
  std::string version() const override { return "1"; }
  bool is_remote() const override { return true; }
  void read(std::int64_t offset, std::span<std::byte> into) const override {
    if (offset <= fails_at && fails_at < offset + std::ssize(into)) throw Error("status 503");
    std::memcpy(into.data(), &content_[offset], into.size());
    fetched += std::ssize(into);
  }
  void stream(std::int64_t offset, std::int64_t count,
              const detail::ByteSink& sink) const override {
    std::vector<std::byte> bytes(count);
    read(offset, bytes);
    sink(bytes);
  }

  std::int64_t fails_at = -1;
  mutable std::atomic<std::int64_t> fetched = 0;

 private:
  std::string name_, content_;
};

class Resuming : protected TextRig {
 protected:
  std::vector<fs::path> unfinished() const {
    std::vector<fs::path> found;
    for (const fs::path& entry : fs::recursive_directory_iterator(cache.path())) {
      if (entry.filename().string().find(".unfinished-") != std::string::npos) {
        found.push_back(entry);
      }
    }
    return found;
  }

  /// Leaves about half of `out_`, and returns its folder.
  fs::path interrupt(const Tokenizer& tokenizer) const {
    const std::size_t size = tokenized(source_, tokenizer, out_).size();
    fs::remove(out_);
    const FullDisk disk(size / 2);
    CHECK_THROWS_AS(tokenized(source_, tokenizer, out_, tuning_), WriteError);
    return unfinished().at(0);
  }

  /// Checks that the next start says `said`, and gives an unbroken run's bytes.
  void check_next_start(const std::string& said) const {
    const std::string expected = tokenized(source_, bpe_, cache / "unbroken");
    const Notices given;
    CHECK((tokenized(source_, bpe_, out_, tuning_) == expected));
    CAPTURE(given.text());
    CHECK(given.mention(said));
  }

  const Tokenizer bpe_ = small_bpe();
  const Documents documents_ = made_documents(600);
  TextSource source_ = write("a.jsonl", json_lines(documents_));
  const fs::path out_ = cache / "out";
  const detail::PassTuning tuning_{.block_bytes = 500, .threads = 3};
};

TEST_CASE_METHOD(Resuming, "a file that is interrupted again and again has the same bytes") {
  std::string plain;
  for (const std::string& document : documents_) plain += document + "\r\n";
  std::string array = "[";
  for (const std::string& document : documents_) array += json_lines({document}) + ',';
  write("plain.txt", "\uFEFF" + plain);
  write("plain.txt.gz", gzipped(plain));
  write("latin.txt", plain);
  write("array.json", array + "null]");
  write_documents(folder / "a.jsonl.zst", documents_);
  write_documents(folder / "a.parquet", documents_);
  write_shards(folder / "shards/train", ".parquet", documents_);
  write_shards(folder / "shards/val", ".jsonl", made_documents(200));
  write_shards(folder / "unnamed", "", documents_);
  for (int i = 0; i < 20; ++i) write("books/" + std::to_string(i), documents_[5] + documents_[i]);

  const Tokenizer marking = bpe_with_marks({{'^'}, {'$'}});
  for (const std::string name : {"a.jsonl", "a.jsonl.zst", "array.json", "a.parquet", "shards",
                                 "unnamed", "plain.txt", "plain.txt.gz", "latin.txt", "books"}) {
    for (int kind = 0; kind < 3; ++kind) {
      CAPTURE(name, kind);
      const TextSource source{folder / name, name == "latin.txt" ? "latin1" : "", kind == 2};
      const Tokenizer& tokenizer = kind == 1 ? marking : bpe_;
      const std::string expected = tokenized(source, tokenizer, cache / "unbroken");
      fs::remove(out_);
      const Notices given;
      for (std::size_t sixths = 2; sixths < 6; ++sixths) {
        const FullDisk disk(expected.size() * sixths / 6);
        CHECK_THROWS_AS(tokenized(source, tokenizer, out_, tuning_), WriteError);
      }
      CHECK_FALSE(exists(out_));
      CHECK((tokenized(source, tokenizer, out_, tuning_) == expected));
      CHECK(given.mention("resuming an interrupted start at"));
      CHECK_FALSE(given.mention("starting over"));
      CHECK(unfinished().empty());
    }
  }
}

TEST_CASE_METHOD(Resuming, "after a store fails, little of a large file is fetched again") {
  const Documents many = made_documents(9000);
  for (const char* name : {"b.jsonl", "b.parquet"}) {
    CAPTURE(name);
    write_documents(folder / name, many);
    const auto object = std::make_shared<FailingObject>(folder / name);
    const detail::TextFiles files{.train = {detail::DataFile(object)}};
    object->fails_at = object->size() * 3 / 4;
    check_refused<Error>([&] { tokenized(files, {}, bpe_, out_, tuning_); }, {"503"});
    object->fails_at = -1;
    object->fetched = 0;
    CHECK((tokenized(files, {}, bpe_, out_, tuning_) ==
           tokenized({folder / name}, bpe_, cache / "local")));
    CHECK(object->fetched < object->size() / 2);
  }
}

TEST_CASE_METHOD(Resuming, "a store's failure within compressed text is not taken for damage") {
  for (const char* name : {"b.jsonl.gz", "b.jsonl.zst"}) {
    write_documents(folder / name, made_documents(15'000));
    const auto object = std::make_shared<FailingObject>(folder / name);
    const detail::TextFiles files{.train = {detail::DataFile(object)}};
    object->fails_at = object->size() - 9;
    check_refused<Error>([&] { tokenized(files, {}, bpe_, out_, {.block_bytes = 4000}); }, {"503"});
    CHECK(unfinished().size() == 1);
  }
}

TEST_CASE_METHOD(Resuming, "a line keeps its number after a resume") {
  source_ = write("a.jsonl", json_lines(documents_) + "{}");
  {
    const FullDisk disk(30'000);
    CHECK_THROWS_AS(tokenized(source_, bpe_, out_, tuning_), WriteError);
  }
  check_refused([&] { tokenized(source_, bpe_, out_, tuning_); }, {"line 601"});
  CHECK(notices.mention("resuming"));
}

TEST_CASE_METHOD(Resuming, "a killed process's work is taken over") {
  const pid_t child = fork();
  if (child == 0) {
    const FullDisk disk(30'001);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    tokenized(source_, bpe_, out_, tuning_);
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WTERMSIG(status) == SIGKILL);
  check_next_start("resuming");
  CHECK(unfinished().empty());
}

TEST_CASE_METHOD(Resuming, "other text, tokens or options, or damage, never reach the result") {
  const auto flip = [](const fs::path& file, std::size_t from_end) {
    std::string bytes = read_text(file);
    bytes.at(bytes.size() - from_end) ^= 1;
    write_text(file, bytes);
  };
  std::string said = "starting over";
  SECTION("text") {
    interrupt(bpe_);
    std::string lines = read_text(source_.path);
    write("a.jsonl", lines.replace(lines.find("\"x"), 2, "\"y"));
  }
  SECTION("tokenizer") {
    interrupt(bpe_with_marks({{}, {'$'}}));
  }
  SECTION("field") {
    interrupt(bpe_);
    source_.text_field = "none";
  }
  SECTION("damage") {
    said = "is damaged";
    const fs::path left = interrupt(bpe_);
    SECTION("to the ids") {
      flip(left / "data", 9000);
    }
    SECTION("to the log") {
      flip(left / "log", 1000);
    }
    SECTION("by a cut") {
      fs::resize_file(left / "data", 100);
    }
  }
  check_next_start(said);
  CHECK(unfinished().empty());
}

TEST_CASE_METHOD(Resuming, "the work of a process that may be alive is copied, and stays") {
  const fs::path left = interrupt(bpe_);
  const std::string idle = left.string();
  std::string mark = detail::new_process_mark();
  SECTION("on this host") {}
  SECTION("on another") {
    mark.replace(0, 8, "00000000");
  }
  const fs::path live = idle.substr(0, idle.rfind("idle-")) + mark;
  fs::rename(left, live);
  const std::string before = read_text(live / "data");
  check_next_start("resuming");
  CHECK((read_text(live / "data") == before));
}

TEST_CASE_METHOD(Resuming, "unfinished tokens stay for a week") {
  const fs::path log = interrupt(bpe_) / "log";
  for (const int days : {6, 8}) {
    last_write_time(log, fs::file_time_type::clock::now() - std::chrono::days(days));
    tokenized(source_, bpe_, cache / "other");
    CHECK(exists(log) == (days < 7));
  }
}

TEST_CASE_METHOD(Resuming, "the cache keeps unfinished tokens within its limit, and goes on") {
  source_ = write("a.jsonl", json_lines(made_documents(9000)));
  const auto interrupt_cache = [&] {
    const FullDisk disk(500'000);
    check_refused<DownloadError>([&] { open_undivided_text(source_, bpe_, 9); },
                                 {"MILLRACE_CACHE"});
  };
  interrupt_cache();
  SECTION("with room") {
    text_of(write("b.txt", "another text"));
    const Ids ids = ids_of(open_undivided_text(source_, bpe_, 999).train);
    CHECK(notices.mention("resuming"));
    write_token_file(source_, bpe_, out_);
    CHECK((ids == ids_of(open_undivided_text({out_}, bpe_, 999).train)));
  }
  SECTION("without") {
    const ScopedVariable limit("MILLRACE_TOKEN_CACHE_GIB", "0");
    interrupt_cache();
    CHECK(notices.mention("resuming"));
    text_of(write("b.txt", "another text"));
  }
  CHECK(unfinished().empty());
}

TEST_CASE_METHOD(Resuming, "finding the characters goes on too") {
  source_ = write("a.jsonl", json_lines({"Q"}) + json_lines(documents_) + json_lines({"Z"}));
  const detail::TextFiles files = detail::find_text_files(source_);
  detail::write_characters(files, source_, {}, cache / "unbroken");
  {
    const FullDisk disk(3000);
    CHECK_THROWS_AS(detail::write_characters(files, source_, {.tuning = tuning_}, out_),
                    WriteError);
  }
  detail::write_characters(files, source_, {.tuning = tuning_}, out_);
  CHECK(notices.mention("resuming"));
  CHECK(read_text(out_) == read_text(cache / "unbroken"));
  const Tokenizer found = tokenizer_of({out_}).value();
  CHECK(found.decode(found.encode("QZ")) == "QZ");
}

}  // namespace
}  // namespace millrace::testing
