// Slow and full disks, and damaged checkpoints, through the real program.

#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>
#include <hdf5.h>
#include <sys/resource.h>

#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Steps = std::vector<std::int64_t>;

class Disks : protected TinyRuns {
 protected:
  void check_held_save(const TinyApp& app) {
    const pid_t process =
        start_held(app.arguments + " --save-every 2 --keep 0" + up_to(6), "step-2.h5");
    millrace_.wait_until(process, [&] {
      return millrace_.text_of("run/steps.jsonl").find("\"step\":3,") != std::string::npos;
    });
    release();
    REQUIRE(millrace_.wait_for(process).status == 0);
    millrace_.train(app.arguments + up_to(2), "short");
    CHECK(trained_state(millrace_ / "run/checkpoints/step-2.h5") ==
          trained_state(millrace_ / "short/checkpoints/step-2.h5"));
  }

  /// `where` is the part of the paths that have no room.
  void check_stays_full(const TinyApp& app, const std::string& where, const std::string& named) {
    const std::string run = app.arguments + " --save-every 1 --keep 1";
    millrace_.train(run + up_to(1), "run");
    const std::string whole = millrace_.text_of("run/checkpoints/step-1.h5");
    fill(where);
    const Exit exit = millrace_.wait_for(start(run + up_to(7)));
    CHECK(exit.status == 1);
    CHECK_THAT(exit.err, ContainsSubstring("Step 2 is not saved"));
    CHECK_THAT(exit.err.substr(exit.err.rfind("millrace: ")),
               ContainsSubstring(named + ": No space left on device"));
    CHECK(saved_steps() == Steps{1});
    CHECK((millrace_.text_of("run/checkpoints/step-1.h5") == whole));
    CHECK(temporary_files().empty());
    CHECK(millrace_.text_of("run/steps.jsonl").ends_with("}\n"));
    check_goes_on(run);
  }

  void check_room_returns(const TinyApp& app) {
    fill("run/");
    const pid_t process = start(app.arguments);
    millrace_.wait_until_it_says(process, fmt::format("Step {} is not", 2 * app.epoch_steps));
    remove(millrace_ / "full");
    millrace_.wait_until_it_says(process, "Saving works again");
    kill(process, SIGTERM);
    CHECK(millrace_.wait_for(process).status == 75);
    check_goes_on(app.arguments);
  }

  void check_damage(const TinyApp& app, bool is_cut) {
    const std::string run = app.arguments + " --save-every 1";
    millrace_.train(run + up_to(app.epoch_steps + 2), "run");
    const std::string name = fmt::format("step-{}.h5", app.epoch_steps + 2);
    damage("run/checkpoints/" + name, is_cut);
    check_goes_on(run);
    CHECK_THAT(millrace_.text_of("stderr"),
               ContainsSubstring(name + " is damaged") &&
                   ContainsSubstring(fmt::format("after step {},", app.epoch_steps + 1)));
    CHECK(exists(millrace_ / "run/set-aside-1" / name));
  }

  void check_overflow(const TinyApp& app) {
    const std::string run = app.arguments + " --optimizer sgd --keep 1";
    millrace_.train(run + up_to(1), "run");
    const Exit exit = millrace_.wait_for(start(run + " --lr 1e30 --weight-decay 1e30" + up_to(2)));
    CHECK(exit.status == 1);
    CHECK_THAT(exit.err, ContainsSubstring("step 2: ") && ContainsSubstring("no longer finite"));
    CHECK(saved_steps() == Steps{1});
  }

  void fill(const std::string& where) {
    set_disk({"DISK_FULL=" + where});
    write_text(millrace_ / "full", "");
  }

  /// The last bytes are a tensor's.
  void damage(const std::string& file, bool is_cut = false) const {
    std::string bytes = millrace_.text_of(file);
    bytes.back() = static_cast<char>(bytes.back() ^ 1);
    write_text(millrace_ / file, bytes.substr(0, bytes.size() - (is_cut ? 1 : 0)));
  }
};

TEST_CASE_METHOD(Disks, "a save holds its own step, while training goes on") {
  check_held_save(photos_app);
}

TEST_CASE_METHOD(Disks, "saves that come faster than writes take no more memory") {
  const std::string run =
      "mnist -d digits --recipe adam --val-split 20 --hidden 512 --no-eval "
      "--save-every 1 --keep 1" +
      endless;
  // A sanitizer would keep freed memory, and the frames of functions that have returned.
  set_disk({"DISK_SLOW=1",
            "ASAN_OPTIONS=verify_asan_link_order=0:quarantine_size_mb=0:"
            "detect_stack_use_after_return=0"});
  const std::int64_t few = millrace_.wait_for(start(run + up_to(3))).peak_bytes;
  const auto size = static_cast<std::int64_t>(file_size(millrace_ / "run/checkpoints/step-3.h5"));
  remove_all(millrace_ / "run");
  const Exit many = millrace_.wait_for(start(run + up_to(20)));
  CHECK(many.status == 0);
  CHECK(size > 4'000'000);  // so that a snapshot stands out from the allocator's noise
  CHECK(many.peak_bytes < few + (2 * size));
}

TEST_CASE_METHOD(Disks, "an old checkpoint goes only once the logs and the new one are synced") {
  set_disk({"DISK_CALLS=1"});
  millrace_.train(digits_app.arguments + " --save-every 1 --keep 1" + up_to(2), "run");
  const std::string calls = millrace_.text_of("calls");
  std::size_t at = 0;
  for (const char* call : {"sync steps.jsonl", "sync steps.jsonl", "sync .step-2.h5.partial",
                           "rename step-2.h5", "sync checkpoints", "remove step-1.h5"}) {
    CAPTURE(calls, call);
    at = calls.find(call, at + 1);
    REQUIRE(at != std::string::npos);
  }
}

TEST_CASE_METHOD(Disks, "a disk that stays full fails the last save, and spoils nothing") {
  SECTION("no room for a checkpoint") {
    check_stays_full(text_app, "checkpoints/", "checkpoints/step-7.h5");
  }
  SECTION("no room for the logs either") {
    check_stays_full(digits_app, "run/", "steps.jsonl");
  }
}

TEST_CASE_METHOD(Disks, "a limit on the size of files is met as a full disk") {
  millrace_.prepare = [] {
    const rlimit limit{50'000, 50'000};
    setrlimit(RLIMIT_FSIZE, &limit);
  };
  const Exit exit = millrace_.wait_for(start(digits_app.arguments + up_to(2)));
  CHECK(exit.status == 1);
  CHECK_THAT(exit.err, ContainsSubstring("step-2.h5: File too large"));
  CHECK(temporary_files().empty());
}

TEST_CASE_METHOD(Disks, "training goes on through a full disk, and nothing is missing afterwards") {
  check_room_returns(text_app);
}

TEST_CASE_METHOD(Disks, "a failed save is retried before the next is due") {
  fill("best.h5");
  // With no learning, only the first epoch is a best.
  const pid_t process = start(digits_app.arguments + " --lr 0 --save-every 1000000000");
  millrace_.wait_until_it_says(process, "best.h5: No space left on device");
  remove(millrace_ / "full");
  millrace_.wait_until_it_says(process, "Saving works again, with step 4.");
  kill(process, SIGKILL);
  millrace_.wait_for(process);
  millrace_.train(digits_app.arguments + " --lr 0" + up_to(4), "short");
  CHECK(trained_state(millrace_ / "run/best.h5") == trained_state(millrace_ / "short/best.h5"));
}

TEST_CASE_METHOD(Disks, "a damaged newest checkpoint is reported, and the one before is used") {
  const bool is_cut = GENERATE(false, true);
  check_damage(is_cut ? text_app : digits_app, is_cut);
}

TEST_CASE_METHOD(Disks, "with --keep 1, best.h5 and the checkpoint stand in for each other") {
  const std::string run = digits_app.arguments + " --keep 1";
  millrace_.train(run + up_to(4), "run");
  SECTION("one is damaged") {
    const std::string file = GENERATE("best.h5", "checkpoints/step-4.h5");
    damage("run/" + file);
    check_goes_on(run);
    CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring(file + " is damaged"));
  }
  SECTION("both are, and the run does not start over") {
    damage("run/best.h5");
    damage("run/checkpoints/step-4.h5");
    millrace_.check_refused("train --out run " + run, "step-4.h5 is damaged");
    CHECK(millrace_.losses("run").size() == 4);
  }
}

TEST_CASE_METHOD(Disks, "a checkpoint of a newer format is refused, and not passed over") {
  millrace_.train(digits_app.arguments + up_to(5), "run");
  const auto newest = millrace_ / "run/checkpoints/step-5.h5";
  const hid_t file = H5Fopen(newest.c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
  const hid_t attribute = H5Aopen(file, "format_version", H5P_DEFAULT);
  const int version = 7;
  REQUIRE(H5Awrite(attribute, H5T_NATIVE_INT, &version) >= 0);
  H5Aclose(attribute);
  H5Fclose(file);
  millrace_.check_refused("train mnist --out run" + up_to(6), "format version 7");
  CHECK(saved_steps() == Steps{4, 5});
}

TEST_CASE_METHOD(Disks, "weights that are not finite never replace a checkpoint") {
  check_overflow(digits_app);
}

TEST_CASE_METHOD(Disks, "every app meets every fault of the disk", "[.full]") {
  const TinyApp app = GENERATE(from_range(tiny_apps));
  CAPTURE(app.arguments);
  SECTION("slow") {
    check_held_save(app);
  }
  SECTION("full") {
    check_stays_full(app, "checkpoints/", "checkpoints/step-7.h5");
  }
  SECTION("full for a while") {
    check_room_returns(app);
  }
  SECTION("damaged") {
    check_damage(app, GENERATE(false, true));
  }
  SECTION("not finite") {
    check_overflow(app);
  }
}

}  // namespace
}  // namespace millrace::testing
