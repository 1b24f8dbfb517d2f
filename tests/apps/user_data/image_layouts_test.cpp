// Layouts of image folders, through the real program.

#include <cstring>
#include <filesystem>

#include <catch2/catch_test_macros.hpp>
#include <fmt/format.h>

#include <millrace/datasets/image_data.hpp>

#include "apps/photos.hpp"

namespace millrace::testing {
namespace {

const std::string one_step = tiny_imagenet + " --max-steps 1 --train-eval none";

TEST_CASE_METHOD(Photos, "a flat folder trains from a table, and eval reads it the same way") {
  std::filesystem::remove_all(millrace_ / "photos");
  std::string table = "id,colour,parity\n";
  for (int i = 0; i < 12; ++i) {
    write(fmt::format("photos/train_images/{}.jpg", i), encode_jpeg(photo(i % 3, i), 90));
    table += fmt::format("{},{},{}\n", i, names.at(i % 3), i % 2);
  }
  write("photos/test_images/0.jpg", encode_jpeg(photo(0, 0), 90));
  write_text(millrace_ / "mine.csv", table);
  millrace_.check_refused("train " + one_step, "--labels");
  millrace_.check_refused("train " + one_step + " --labels mine.csv", "--label-column");
  const Json summary =
      millrace_.train(one_step + " --labels mine.csv --label-column colour --val-split 3", "a");
  CHECK(summary["val"]["samples"] == 3);
  CHECK(summary["test"].is_null());
  CHECK(millrace_("eval imagenet --from a --json --split train").json()["samples"] == 9);
}

TEST_CASE_METHOD(Photos, "one class is refused by train and pack") {
  for (const char* name : {"=red", "grün"})
    std::filesystem::remove_all(millrace_ / "photos/val" / name);
  millrace_.check_refused("train " + one_step + " -d photos/val", "one class only, 'sky blue'");
  millrace_.check_refused("pack -d photos/val --to a.h5", "one class only");
}

TEST_CASE_METHOD(Photos, "a pack keeps a test set apart from the validation set") {
  write("photos/test/grün/a.jpg", encode_jpeg(photo(1, 9), 90));
  REQUIRE(millrace_("pack -d photos --to all.h5").status == 0);
  const ImageData all = open_image_data(millrace_ / "all.h5");
  CHECK(all.val->size() == 6);
  CHECK(all.test->get(0).label == 1);
  std::filesystem::remove_all(millrace_ / "photos/val");
  REQUIRE(millrace_("pack -d photos --to two.h5").status == 0);
  CHECK(open_image_data(millrace_ / "two.h5").val_is_test);
}

TEST_CASE_METHOD(Photos, "numbered folders need an order for weights with no class names") {
  const std::array numbers{"1", "2", "10"};
  for (int i = 0; i < 3; ++i) {
    std::filesystem::create_directory(millrace_ / "numbered");
    std::filesystem::copy(millrace_ / "photos/train" / names.at(i),
                          millrace_ / "numbered" / numbers.at(i));
  }
  const std::string run = one_step + " -d numbered";
  millrace_.train(run + " --class-order number", "a");
  REQUIRE(millrace_("export --from a --to named.safetensors").status == 0);
  const std::string named = millrace_.text_of("named.safetensors");
  std::uint64_t size = 0;
  std::memcpy(&size, named.data(), sizeof(size));
  Json header = Json::parse(named.substr(sizeof(size), size));
  header.erase("__metadata__");
  std::string bare = header.dump();
  bare.resize(size, ' ');
  write_text(millrace_ / "bare.safetensors", std::string(named).replace(sizeof(size), size, bare));

  const std::string eval = "eval imagenet -d numbered --eval-size 32 --json --from ";
  millrace_.check_refused(eval + "bare.safetensors", "--class-order");
  millrace_.check_refused("train " + run + " --init bare.safetensors", "--class-order");
  const Json loss = millrace_(eval + "named.safetensors").json()["loss"];
  CHECK(millrace_(eval + "bare.safetensors --class-order number").json()["loss"] == loss);
  CHECK(millrace_(eval + "bare.safetensors --class-order text").json()["loss"] != loss);
}

}  // namespace
}  // namespace millrace::testing
