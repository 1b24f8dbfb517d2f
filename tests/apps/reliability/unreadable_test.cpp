// Checkpoints that are sound, but cannot be read for the moment; and how much of one is read.

#include <cerrno>
#include <cstring>
#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <hdf5.h>

#include "apps/reliability/folder_state.hpp"
#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

class Unreadable : protected TinyRuns {
 protected:
  Unreadable() {
    millrace_.train(run_ + up_to(6), "run");
    before_ = folder_state(millrace_ / "run");
  }

  Exit resume() const { return millrace_.wait_for(start(run_ + up_to(7))); }

  void check_stopped(const Exit& exit, const std::string& cause) const {
    CAPTURE(exit.err);
    CHECK((exit.status == 1 || exit.status == 2));
    CHECK_THAT(exit.err, ContainsSubstring(cause) && !ContainsSubstring("damaged"));
    REQUIRE(folder_state(millrace_ / "run") == before_);
  }

  const std::string run_ = digits_app.arguments + " --save-every 1";
  std::map<std::string, std::size_t> before_;
};

TEST_CASE_METHOD(Unreadable, "what cannot be read stops a resume with the cause, and stays") {
  for (const std::string part :
       {"step-6.h5", "best.h5", "run/checkpoints", "config.toml", "steps.jsonl"}) {
    for (const int error : {EACCES, EIO, EMFILE, ESTALE, ENOMEM}) {
      CAPTURE(part, error);
      set_disk({"DISK_FAIL=" + part, "DISK_ERRNO=" + std::to_string(error)});
      check_stopped(resume(), std::strerror(error));
    }
  }
  remove(millrace_ / "run/best.h5");
  before_.erase("best.h5");
  set_disk({"DISK_FAIL=step-6.h5", "DISK_ERRNO=" + std::to_string(EAGAIN)});
  check_stopped(millrace_("eval mnist --from run"), std::strerror(EAGAIN));
}

TEST_CASE_METHOD(Unreadable, "no single failed read passes for damage", "[.full]") {
  int call = 0;
  while (true) {
    CAPTURE(++call);
    set_disk({"DISK_FAIL=step-6.h5", "DISK_ERRNO=" + std::to_string(EIO),
              "DISK_FAIL_AT=" + std::to_string(call)});
    const Exit exit = resume();
    if (exit.status == 0) {
      CHECK_THAT(exit.err, ContainsSubstring("Resuming after step 6"));
      break;
    }
    check_stopped(exit, std::strerror(EIO));
  }
  CHECK(call > 20);
}

TEST_CASE_METHOD(Unreadable, "a checkpoint that another program has open is busy, not damaged") {
  const auto path = millrace_ / "run" / GENERATE("checkpoints/step-6.h5", "best.h5");
  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
  REQUIRE(file >= 0);
  before_ = folder_state(millrace_ / "run");
  for (const Words& locks : {Words{}, Words{"HDF5_USE_FILE_LOCKING=TRUE"}}) {
    set_disk(locks);
    check_stopped(resume(), "is open for writing in another program");
  }
  H5Fclose(file);
  check_goes_on(run_);
}

TEST_CASE_METHOD(Unreadable, "checkpoints on a disk that is not mounted are not taken for none") {
  remove_all(millrace_ / "run/checkpoints");
  create_directory_symlink("../unmounted", millrace_ / "run/checkpoints");
  millrace_.check_refused("train mnist --out run", "checkpoints: cannot be listed");
}

TEST_CASE_METHOD(TinyRuns, "only a resume reads the optimizer's state") {
  millrace_.train("mnist -d digits --recipe adam --val-split 20 --hidden 128" + up_to(1),
                  "digits-run");
  millrace_.train(tiny_gpt2 + " --width 96" + up_to(1), "text-run");
  write("digit.png", encode_png(photo(0, 0)));
  for (const std::string command :
       {"generate --max-tokens 1 --from text-run", "predict mnist digit.png --from digits-run",
        "eval mnist --from digits-run", "export --to x.safetensors --from digits-run",
        "train mnist -d digits --hidden 128 --max-steps 1 --out new --init digits-run"}) {
    CAPTURE(command);
    const std::string run = command.substr(command.rfind(' ') + 1);
    remove(millrace_ / "reads");
    set_disk({"DISK_READS=" + run + "/checkpoints"});
    const Exit exit = millrace_(command);
    CAPTURE(exit.err);
    REQUIRE(exit.status == 0);
    std::istringstream reads(millrace_.text_of("reads"));
    std::uintmax_t bytes = 0;
    for (std::uintmax_t count = 0; reads >> count;) bytes += count;
    // Adam keeps two values for each weight.
    const std::uintmax_t size = file_size(millrace_ / run / "checkpoints/step-1.h5");
    CHECK(bytes > size / 4);
    CHECK(bytes < size * 2 / 5);
  }
}

}  // namespace
}  // namespace millrace::testing
