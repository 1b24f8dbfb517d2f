#include <atomic>
#include <thread>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <millrace/stages/snapshot.hpp>

namespace millrace::testing {

TEST_CASE("a snapshot is arranged once, and only when it is read") {
  int arranged = 0;
  const Snapshot snapshot({.notes = {{"step", "3"}}}, [&](ModelState&) { ++arranged; });
  CHECK(snapshot);
  CHECK(arranged == 0);

  std::atomic<int> right = 0;
  std::vector<std::jthread> readers(4);
  for (std::jthread& reader : readers) {
    reader = std::jthread([&, copy = snapshot] {
      if (copy->notes.at("step") == "3" && arranged == 1) ++right;
    });
  }
  readers.clear();
  CHECK(right == 4);
}

TEST_CASE("a snapshot that is missing or half arranged cannot be read") {
  CHECK_THROWS_AS(*Snapshot(), Error);
  int tries = 0;
  const Snapshot snapshot({}, [&](ModelState&) {
    if (++tries == 1) throw Error("no memory");
  });
  CHECK_THROWS_AS(*snapshot, Error);
  CHECK(snapshot->weights.empty());
  CHECK(tries == 2);
}

}  // namespace millrace::testing
