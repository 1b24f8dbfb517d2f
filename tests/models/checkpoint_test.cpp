#include <algorithm>
#include <cmath>

#include <H5Apublic.h>
#include <H5Fpublic.h>
#include <H5Ppublic.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/base/error.hpp>
#include <millrace/models/mlp.hpp>
#include <millrace/models/model_state.hpp>

#include "support/files.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

ModelState some_state() {
  const Parameters parameters = mlp({.widths = {5, 4, 3}}).parameters;
  return {parameters.initial_weights(1),
          OptimizerState{"adam",
                         {{"exp_avg", parameters.initial_weights(2)}},
                         {0.1 + 0.2, 1e-300, std::int64_t{1} << 40, 512, 7, 3}},
          {{"empty", ""}, {"long", std::string(200'000, 'x')}, {"text", "数据\n\"quoted\""}},
          {{".", ""}, {"a/b%2F[0]", std::string("\0\xff\0", 3)}}};
}

bool same(const Weights& left, const Weights& right) {
  return std::ranges::equal(left, right, [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.shape == b.second.shape &&
           std::ranges::equal(a.second.template span<float>(), b.second.template span<float>());
  });
}

bool same(const ModelState& left, const ModelState& right) {
  const auto counters = [](const ops::UpdateState& state) {
    return std::tuple(state.beta1_power, state.beta2_power, state.updates, state.loss_scale,
                      state.steps_at_scale, state.overflows_in_a_row);
  };
  return same(left.weights, right.weights) && left.notes == right.notes &&
         left.stages == right.stages && left.optimizer->name == right.optimizer->name &&
         same(left.optimizer->slots.at("exp_avg"), right.optimizer->slots.at("exp_avg")) &&
         counters(left.optimizer->update) == counters(right.optimizer->update);
}

TEST_CASE("a checkpoint gives back every bit") {
  const ScratchFolder folder;
  write_checkpoint(folder / "a.h5", some_state());
  CHECK(same(read_checkpoint(folder / "a.h5"), some_state()));
  CHECK(read_checkpoint_notes(folder / "a.h5") == some_state().notes);
}

TEST_CASE("a checkpoint may have more metadata than HDF5 keeps in its cache") {
  const ScratchFolder folder;
  ModelState state = some_state();
  for (int i = 0; i < 5; ++i) state.notes[std::to_string(i)] = std::string(2 << 20, 'a');
  for (int i = 0; i < 500; ++i) state.stages[std::to_string(i)] = std::to_string(i * i);
  state.stages["large"] = std::string(17 << 20, 'b') + "end";
  write_checkpoint(folder / "a.h5", state);
  const bool is_whole = same(read_checkpoint(folder / "a.h5"), state);
  CHECK(is_whole);
}

TEST_CASE("a failed save leaves the old checkpoint, and nothing else") {
  const ScratchFolder folder;
  write_checkpoint(folder / "a.h5", some_state());
  ModelState state = some_state();
  SECTION("weights that are not finite") {
    state.weights.at("fc2.bias").as<float>()[1] = NAN;
    CHECK_THROWS_WITH(write_checkpoint(folder / "a.h5", state), ContainsSubstring("'fc2.bias'"));
  }
  SECTION("a failure half way") {
    state.notes[""] = "HDF5 refuses an attribute with no name";
    CHECK_THROWS_WITH(write_checkpoint(folder / "a.h5", state), ContainsSubstring("cannot write"));
  }
  CHECK(same(read_checkpoint(folder / "a.h5"), some_state()));
  CHECK(std::ranges::distance(std::filesystem::directory_iterator(folder.path())) == 1);
}

TEST_CASE("a damaged checkpoint is refused, never misread") {
  const ScratchFolder folder;
  const auto file = folder / "a.h5";
  ModelState state = some_state();
  state.notes.erase("long");
  write_checkpoint(file, state);
  const std::string bytes = read_text(file);
  const auto is_refused = [&](const std::string& damaged) {
    write_text(file, damaged);
    try {
      if (!same(read_checkpoint(file), state)) FAIL_CHECK("it was misread");
      return false;  // that was padding
    } catch (const InputError&) {
      return true;
    }
  };
  int refused = 0;
  for (std::size_t at = 0; at < bytes.size(); at += 7) {
    CAPTURE(at);
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << (at % 8)));
    refused += is_refused(damaged) ? 1 : 0;
  }
  CHECK(refused > 500);
  // A lost block reads as zeros, and an erased one as ones.
  for (std::size_t at = 0; at + 128 <= bytes.size(); at += 64) {
    CAPTURE(at);
    for (const char fill : {'\0', '\xff'})
      is_refused(std::string(bytes).replace(at, 128, 128, fill));
    CHECK(is_refused(bytes.substr(0, at)));
  }
  CHECK(is_refused(bytes.substr(0, bytes.size() - 1)));
  CHECK(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE) == 0);
  write_text(file, bytes.substr(0, bytes.size() / 2));
  CHECK_THROWS_WITH(read_checkpoint(file), ContainsSubstring("a.h5 is damaged"));
  write_text(file, "hello");
  CHECK_THROWS_WITH(read_checkpoint(file), ContainsSubstring("not an HDF5 file"));
  CHECK_THROWS_WITH(read_checkpoint(folder / "b.h5"), ContainsSubstring("no checkpoint at"));
}

TEST_CASE("a checkpoint of a newer format says so") {
  const ScratchFolder folder;
  write_checkpoint(folder / "a.h5", some_state());
  const hid_t file = H5Fopen((folder / "a.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
  const hid_t attribute = H5Aopen(file, "format_version", H5P_DEFAULT);
  const int version = 2;
  REQUIRE(H5Awrite(attribute, H5T_NATIVE_INT, &version) >= 0);
  H5Aclose(attribute);
  H5Fclose(file);
  CHECK_THROWS_WITH(read_checkpoint(folder / "a.h5"), ContainsSubstring("use a newer Millrace"));
}

}  // namespace
}  // namespace millrace::testing
