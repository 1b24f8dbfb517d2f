#include <cerrno>
#include <concepts>
#include <cstdlib>
#include <optional>

#include <catch2/catch_test_macros.hpp>

#include <millrace/base/atomic_file.hpp>
#include <millrace/base/detail/file_io.hpp>
#include <millrace/base/detail/lease.hpp>
#include <millrace/base/environment.hpp>
#include <millrace/pipeline/errors.hpp>

#include "support/files.hpp"

namespace millrace::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using namespace std::string_view_literals;

static_assert(std::derived_from<GraphError, Error> && std::derived_from<StageError, Error> &&
              std::derived_from<ItemError, Error> && std::derived_from<TimedOut, Error>);

std::size_t entries_in(const ScratchFolder& folder) {
  return detail::files_with_prefix(folder.path(), "").size();
}

TEST_CASE("an atomic file changes only when it is committed, and leaves nothing else") {
  const ScratchFolder folder;
  write_text_file(folder / "a", "old");
  std::optional<AtomicFile> file(std::in_place, folder / "a");
  file->append("ne"sv);
  file->append("w"sv);
  CHECK(read_text(folder / "a") == "old");
  std::string expected = "old";
  SECTION("dropped") {}
  SECTION("committed") {
    file->commit();
    expected = "new";
  }
  SECTION("committed if absent, which it is not") {
    CHECK_FALSE(file->commit_if_absent());
  }
  SECTION("committed if absent, which it is") {
    fs::remove(folder / "a");
    CHECK(file->commit_if_absent());
    expected = "new";
  }
  file.reset();
  CHECK(read_text(folder / "a") == expected);
  CHECK(entries_in(folder) == 1);
  CHECK_THROWS_AS(write_text_file(folder / "no/a", ""), WriteError);
}

TEST_CASE("a named lease has one holder, and a former one leaves the next alone") {
  const ScratchFolder folder;
  std::optional<detail::Lease> first(std::in_place, folder.path(), 1h, "lock");
  CHECK(first->is_held());
  CHECK(detail::holder_in_text(read_text(folder / "lock")) == detail::MarkOwner::running);
  CHECK(detail::Lease(folder.path(), 1h, "lock").error() == EEXIST);

  fs::remove(folder / "lock");
  {
    const detail::Lease second(folder.path(), 1h, "lock");
    CHECK_FALSE(first->is_held());
    first.reset();
    CHECK(second.is_held());
  }
  CHECK(entries_in(folder) == 0);
}

TEST_CASE("a running process's lease is no leftover, however old") {
  const ScratchFolder folder;
  {
    const detail::Lease lease(folder.path(), 1h);
    last_write_time(lease.file(), last_write_time(lease.file()) - 100h);
    CHECK(detail::remove_leftovers(folder.path()));
    CHECK(lease.is_held());
  }
  CHECK_FALSE(detail::remove_leftovers(folder.path()));
}

TEST_CASE("every switch takes the same words") {
  constexpr const char* name = "MILLRACE_TEST_SWITCH";
  for (const bool by_default : {false, true}) {
    const auto reads = [&](const char* value) {
      setenv(name, value, 1);
      return is_switched_on(name, by_default);
    };
    for (const char* off : {"0", "false", "No", "OFF"}) CHECK_FALSE(reads(off));
    for (const char* on : {"1", "yes", "some/folder"}) CHECK(reads(on));
    CHECK(reads("") == by_default);
    unsetenv(name);
    CHECK(is_switched_on(name, by_default) == by_default);
  }
}

}  // namespace
}  // namespace millrace::testing
