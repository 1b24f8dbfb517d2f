#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <string>

#include <catch2/generators/catch_generators.hpp>

#include <millrace/datasets/io/checksum.hpp>
#include <millrace/datasets/store/block_file.hpp>

#include "datasets/helpers.hpp"
#include "datasets/loopback_server.hpp"
#include "datasets/store/made_blocks.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

struct SharedCache {
  ScratchFolder folder;
  ScopedVariable variable{"MILLRACE_CACHE", folder / "cache"};
  ScopedVariable preloading{"ASAN_OPTIONS", "verify_asan_link_order=0"};

  SharedCache() { write_text(folder / "made", ""); }
  ~SharedCache() {
    fs::remove("/dev/shm/millrace-" + detail::short_digest(detail::find_block_folder().native()) +
               ".lock");
  }

  /// Starts a `block_process` for each of `arguments` at once, with these settings of
  /// faulty_disk.cpp. True if all succeed.
  bool run(const std::vector<std::string>& arguments, const std::string& faults = "") const {
    std::string script = "cd '" + folder.path().string() + "' || exit; exec 2>errors; ";
    for (const std::string& one : arguments) {
      script += faults + " LD_PRELOAD='" FAULTY_DISK "' '" BLOCK_PROCESS "' " + one +
                " & all=\"$all $!\"; ";
    }
    script += "status=0; for one in $all; do wait $one || status=1; done; exit $status";
    const int status = std::system(script.c_str());  // NOLINT(bugprone-command-processor)
    UNSCOPED_INFO(read_text(folder / "errors"));
    return status == 0;
  }

  std::int64_t blocks_made() const { return std::ranges::count(read_text(folder / "made"), '\n'); }
  bool said(const std::string& text) const {
    return read_text(folder / "errors").find(text) != std::string::npos;
  }
};

TEST_CASE_METHOD(SharedCache,
                 "processes fetch each block once between them, with file locks or without") {
  const std::string faults = GENERATE(std::string(), "DISK_LOCKS=" + std::to_string(ENOLCK));
  CHECK(run(std::vector<std::string>(4, "set 40 9000000"), faults));
  CHECK(blocks_made() == 40);
  CHECK(run({"set 40 9000000"}, faults));
  CHECK(blocks_made() == 40);
}

TEST_CASE_METHOD(SharedCache, "processes on several data sets keep to the capacity together") {
  CHECK(run({"one 40 150000", "one 40 150000 parts", "two 40 150000", "three 40 150000"}));
  CHECK(blocks_made() >= 80);
  CHECK(cached_bytes() <= 150'000);
}

TEST_CASE_METHOD(SharedCache,
                 "on NFS each host has its own blocks, until it has been away for a day") {
  const fs::path blocks = folder / "cache/blocks";
  for (const std::string host : {"a", "b", "a"})
    CHECK(run({"set 3 75000"}, "DISK_NFS=1 DISK_HOST=" + host));
  CHECK(blocks_made() == 6);
  last_write_time(blocks / "host-b/total",
                  fs::file_time_type::clock::now() - std::chrono::hours(25));
  CHECK(run({"set 3 75000"}, "DISK_NFS=1 DISK_HOST=c"));
  CHECK(exists(blocks / "host-a"));
  CHECK_FALSE(exists(blocks / "host-b"));
}

TEST_CASE_METHOD(SharedCache, "a process that is killed at any moment spoils nothing") {
  int moment = 1;
  for (; !run({"set 4 75000"}, "DISK_KILL=" + std::to_string(moment)); ++moment) {
    REQUIRE(moment < 200);
    CHECK(cached_bytes() <= 75'000);
    CHECK(run({"set 4 75000"}));
    for (const auto& file : fs::directory_iterator(detail::find_block_folder())) {
      CHECK(file.path().extension() != ".part");
    }
    fs::remove_all(folder / "cache");
  }
  CHECK(moment > 20);
}

TEST_CASE_METHOD(
    SharedCache,
    "on a full disk old blocks go, then samples are read alone, or the folder is named") {
  REQUIRE(run({"old 1 9000000"}));
  const fs::path old = detail::find_block_folder() / detail::BlockName("old 0").file;
  // The disk is full for as long as that block is there.
  fs::create_symlink(old, folder / "full");
  CHECK(run({"set 1 9000000"}, "DISK_FULL=blocks"));
  CHECK_FALSE(exists(old));
  CHECK_FALSE(said("No space"));

  fs::remove(folder / "full");
  write_text(folder / "full", "");
  CHECK(run({"new 3 9000000 parts"}, "DISK_FULL=blocks"));
  CHECK(said("one by one"));
  CHECK_FALSE(run({"new 3 9000000"}, "DISK_FULL=blocks"));
  CHECK(said(detail::find_block_folder().string() + ": No space left"));
  CHECK(said("--shard-cache"));
}

}  // namespace
}  // namespace millrace::testing
