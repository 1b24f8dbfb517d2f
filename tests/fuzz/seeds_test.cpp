#include <catch2/catch_test_macros.hpp>

#include "fuzz/target.hpp"

namespace millrace::fuzz {

TEST_CASE("every fuzz target takes its seeds, and not what is no file of its kind") {
  for (const Target* target : targets()) {
    for (const std::string& seed : target->seeds()) {
      CAPTURE(target->name, seed);
      CHECK(target->run(seed));
    }
    CAPTURE(target->name);
    CHECK_FALSE(target->run(with_mode(0, "\xff\xff\xff")));
  }
}

}  // namespace millrace::fuzz
