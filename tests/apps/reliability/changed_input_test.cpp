// Files that change while a run reads them.

#include <fstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sys/resource.h>

#include <millrace/datasets/io/input_file.hpp>
#include <millrace/datasets/text_data.hpp>

#include "apps/tiny_runs.hpp"
#include "datasets/helpers.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

void write_in_place(const fs::path& file, std::size_t at, const std::string& bytes) {
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(at) << bytes;
}

class ChangedInput : protected TinyRuns {
 protected:
  ChangedInput() { REQUIRE(millrace_("tokenize -d rhyme.txt --to rhyme.tokens").status == 0); }

  pid_t start_training(const std::string& arguments) const {
    const pid_t process = start(arguments + " --save-every 1000000");
    millrace_.wait_until(process, [&] { return has_logged_a_step(); });
    return process;
  }

  void check_stops(pid_t process, const std::string& file, const std::string& cure) const {
    millrace_.wait_until_it_says(process, "in use");
    const Exit exit = millrace_.wait_for(process);
    CHECK(exit.status == 1);
    CHECK_THAT(exit.err, ContainsSubstring(file + ": changed while it was in use") &&
                             ContainsSubstring(cure) && !ContainsSubstring("Skipping"));
    CHECK(saved_steps() == std::vector{std::ssize(millrace_.losses("run"))});
  }

  const std::string on_tokens_ = text_app.arguments + " -d rhyme.tokens";
  const fs::path tokens_ = millrace_ / "rhyme.tokens";
};

TEST_CASE_METHOD(ChangedInput,
                 "a token file that changes stops the run, which resumes once it is back") {
  const std::string sound = read_text(tokens_);
  const pid_t process = start_training(on_tokens_);
  SECTION("cut off") {
    fs::resize_file(tokens_, 0);
  }
  SECTION("other tokens of the same size") {
    write_in_place(tokens_, sound.size() - 400, sound.substr(sound.size() - 302, 100));
  }
  check_stops(process, "rhyme.tokens", "put it back as it was");
  write_text(tokens_, sound);
  check_goes_on(on_tokens_);
}

TEST_CASE_METHOD(ChangedInput, "cached tokens that change stop the run, and are made again") {
  const pid_t process = start_training(text_app.arguments);
  for (const auto& entry : fs::directory_iterator(millrace_ / "cache/text")) {
    if (exists(entry.path() / "empty-records")) {
      write_in_place(entry.path() / "tokens", 100, std::string(200, '\0'));
    }
  }
  check_stops(process, "/tokens", "tokenizes the text anew");
  check_goes_on(text_app.arguments);
}

TEST_CASE_METHOD(ChangedInput, "a pack that changes is no bad sample") {
  REQUIRE(millrace_("pack -d photos --to photos.h5").status == 0);
  const std::string sound = millrace_.text_of("photos.h5");
  const std::string arguments = photos_app.arguments + " -d photos.h5 --on-bad-sample skip";
  const pid_t process = start_training(arguments);
  write_in_place(millrace_ / "photos.h5", 0, std::string(sound.size(), 'x'));
  check_stops(process, "photos.h5", "put it back as it was");
  write_text(millrace_ / "photos.h5", sound);
  check_goes_on(arguments);
}

TEST_CASE_METHOD(ChangedInput,
                 "open tokens outlast a new mode, a new name and deletion, but no write") {
  const Tokenizer tokenizer = tokenizer_of({tokens_}).value();
  const auto written = last_write_time(tokens_) - std::chrono::hours(1);
  last_write_time(tokens_, written);
  const DatasetPtr windows = open_undivided_text({tokens_}, tokenizer, 8).train;
  SECTION("the same bytes") {
    fs::permissions(tokens_, fs::perms::owner_read);
    fs::rename(tokens_, millrace_ / "moved");
    fs::rename(millrace_ / "rhyme.txt", millrace_ / "moved");
    CHECK(tokenizer.decode(token_sample(windows->get(0)).ids) == "the mill");
  }
  SECTION("a write whose time is set back") {
    // Where the clock of files is coarse, the write must fall in a later tick than the opening.
    write_text(millrace_ / "clock", "1");
    for (const auto tick = last_write_time(millrace_ / "clock");
         last_write_time(millrace_ / "clock") == tick;) {
      write_text(millrace_ / "clock", "1");
    }
    write_in_place(tokens_, 100, "other");
    last_write_time(tokens_, written);
    check_refused<Error>([&] { windows->get(0); }, {"rhyme.tokens", "it was written to"});
  }
}

TEST_CASE_METHOD(ChangedInput, "there may be more shards of tokens than open files") {
  for (int i = 0; i < 200; ++i) {
    write_text(millrace_ / fmt::format("shards/{}.tokens", i), read_text(tokens_));
  }
  millrace_.prepare = [] {
    const rlimit few{128, 128};
    setrlimit(RLIMIT_NOFILE, &few);
  };
  CHECK(millrace_.train(text_app.arguments + " -d shards --val-split 64" + up_to(3),
                        "run")["steps"] == 3);
}

TEST_CASE("a file that is read once is refused if it changes meanwhile") {
  const ScratchFolder folder;
  write_text(folder / "a.csv", std::string(100'000, '1'));
  detail::InputFile file(folder / "a.csv");
  fs::resize_file(folder / "a.csv", 50'000);
  check_refused([&] { file.read_all(1); }, {"a.csv", "changed while it was being read"});
}

}  // namespace
}  // namespace millrace::testing
