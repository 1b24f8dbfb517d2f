// What `eval` scores and calls it, and its page of mistakes, through the real program.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/image_data.hpp>
#include <millrace/models/model_state.hpp>

#include "apps/photos.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string one_epoch = tiny_imagenet + " -e 1 --train-eval none";

void make_version_1(const std::filesystem::path& checkpoint) {
  ModelState state = read_checkpoint(checkpoint);
  Json about = Json::parse(state.notes.at("about"));
  for (const char* key :
       {"reading", "reading_options", "trained_digests", "val_check", "test_check"}) {
    about.erase(key);
  }
  state.notes["about"] = about.dump();
  write_checkpoint(checkpoint, state);
}

TEST_CASE_METHOD(Photos,
                 "a run of version 1 scores its validation folder first, and its test folder") {
  write("photos/test/grün/a.jpg", encode_jpeg(photo(1, 11), 90));
  millrace_.train(one_epoch, "a");
  make_version_1(millrace_ / "a/best.h5");
  CHECK(millrace_("eval imagenet --from a --json").json()["samples"] == 6);
  const Json test = millrace_("eval imagenet --from a --split test --json").json();
  CHECK(test["samples"] == 1);
  CHECK(test["split"] == "test");
  remove_all(millrace_ / "photos/test");
  CHECK(millrace_("eval imagenet --from a --split test --json").json()["split"] == "val");
}

TEST_CASE_METHOD(Photos, "eval never draws a split from data that has changed") {
  const Json summary = millrace_.train(one_epoch + " -d photos/train --val-split 6", "a");
  const std::string eval = "eval imagenet --from a --devices cpu -b 8 --json";
  CHECK(millrace_(eval).json() == summary["val"]);
  copy(millrace_ / "photos/train", millrace_ / "moved", std::filesystem::copy_options::recursive);
  CHECK(millrace_(eval + " -d moved --split val").json() == summary["val"]);

  write("photos/train/grün/00.jpg", encode_jpeg(photo(1, 9), 90));
  millrace_.check_refused(eval, "has changed since the model was trained");
  millrace_.check_refused(eval + " --split val", "--split all");
  CHECK(millrace_(eval + " --split all").json()["samples"] == 19);
  copy(millrace_ / "photos/train/grün/00.jpg", millrace_ / "moved/grün");
  millrace_.check_refused(eval + " -d moved --split val", "are training samples");

  std::string rows = "x,y\n";
  for (int i = 0; i < 20; ++i) rows += fmt::format("{},{}\n", i * 7 % 11, i % 5);
  write_text(millrace_ / "rows.csv", rows);
  millrace_.train("regression -d rows.csv --val-split 4 -e 1", "table");
  const Json scores = millrace_("eval regression --from table --json").json();
  CHECK(scores["split"] == "val");
  CHECK(scores["target"] == "y");
  write_text(millrace_ / "rows.csv", rows + "3,4\n");
  millrace_.check_refused("eval regression --from table", "has changed");

  const std::string text = std::string(300, 'a') + std::string(300, 'b');
  write_text(millrace_ / "text.txt", text);
  millrace_.train("gpt2 -d text.txt --layers 1 --heads 1 --width 8 --context 8 --max-steps 1",
                  "text");
  CHECK(millrace_("eval gpt2 --from text --context 4 --json").json()["split"] == "val");
  millrace_.check_refused("eval gpt2 --from text -d text.txt --split test", "no test set");
  write_text(millrace_ / "text.txt", text.substr(0, 400));
  const Exit changed = millrace_("eval gpt2 --from text");
  CHECK(changed.status == 2);
  CHECK_THAT(changed.err, ContainsSubstring("has changed"));
}

TEST_CASE_METHOD(Photos, "training images are never scored as test or val") {
  millrace_.train(one_epoch, "a");
  millrace_.check_refused("eval imagenet --from a --split test", "no test set");
  millrace_.check_refused("eval imagenet --from a -d photos/train --split test", "has no test set");
  millrace_.check_refused("train " + one_epoch + " --val-data photos/train",
                          "are training samples");
  CHECK(millrace_("eval imagenet --from a -d photos/train --json").json()["split"] == "all");

  // As when a script deals the files to the two folders again.
  rename(millrace_ / "photos/train/grün/0.jpg", millrace_ / "photos/val/grün/8.jpg");
  millrace_.check_refused("eval imagenet --from a", "1 of its 7 samples are training samples");
}

TEST_CASE_METHOD(Photos, "a set that picks the best epoch is val, and not test too") {
  rename(millrace_ / "photos/val", millrace_ / "photos/test");
  const std::string cifar = "cifar -d photos --width 4 -b 8 -e 1 --train-eval none";
  const Json picked = millrace_.train(cifar, "picked");
  CHECK(picked["val"]["samples"] == 6);
  CHECK(picked["test"].is_null());
  CHECK(millrace_("eval cifar --from picked --split test --json").json()["split"] == "val");
  CHECK(millrace_.train(cifar + " --monitor none", "last")["test"]["samples"] == 6);

  const Json apart = millrace_.train(cifar + " --val-split 3", "apart");
  CHECK(apart["dataset"]["splits"] == Json{{"train", 15}, {"val", 3}, {"test", 6}});
  CHECK(millrace_("eval cifar --from apart --devices cpu -b 16 --json").json() == apart["test"]);

  for (const int kind : {0, 1}) {
    write(fmt::format("more/{}/a.jpg", names.at(kind)), encode_jpeg(photo(kind, 11), 90));
  }
  const Json named = millrace_.train(cifar + " --val-data more", "named");
  CHECK(named["dataset"]["splits"] == Json{{"train", 18}, {"val", 2}, {"test", 6}});
  CHECK(millrace_("eval cifar --from named --split val --devices cpu --json").json() ==
        named["val"]);
  millrace_.check_refused("train " + cifar + " --val-data more --val-split 3", "only one");
}

TEST_CASE_METHOD(Photos, "a test set that is a copy of the training or validation set is none") {
  const Json twice = millrace_.train(one_epoch + " --val-data photos/val", "twice");
  CHECK(twice["test"].is_null());
  CHECK(millrace_("eval imagenet --from twice --json").json()["split"] == "val");

  copy(millrace_ / "photos/train", millrace_ / "photos/test",
       std::filesystem::copy_options::recursive);
  const Json leaked = millrace_.train(one_epoch, "leaked");
  CHECK(leaked["test"].is_null());
  CHECK(leaked["dataset"]["left_out"][0]["count"] == 18);
  CHECK(millrace_("eval imagenet --from leaked --json").json()["split"] == "val");
  millrace_.check_refused("eval imagenet --from leaked --split test", "18 of its 18 samples");
  CHECK_THAT(millrace_("train imagenet -d photos/train --init leaked -e 1 --out b").err,
             ContainsSubstring("were trained on most of the validation samples"));
}

TEST_CASE("rows that were trained or validated on are never scored as test") {
  const Program millrace;
  const auto write_rows = [&](const std::string& name, int first, int count) {
    std::string rows = "x,y\n";
    for (int i = first; i < first + count; ++i) rows += fmt::format("{},{}\n", i * 7 % 101, i % 5);
    write_text(millrace / name, rows);
  };
  write_rows("train.csv", 0, 40);
  write_rows("part.csv", 10, 20);
  write_rows("val.csv", 40, 10);
  write_rows("new.csv", 50, 10);
  millrace.train("regression -d train.csv --val-data val.csv", "a");
  const std::string test = "eval regression --from a --split test --json -d ";
  CHECK(millrace(test + "new.csv").json()["split"] == "test");
  CHECK(millrace(test + "val.csv").json()["split"] == "val");
  millrace.check_refused(test + "part.csv", "20 of its 20 samples");
  write_rows("val.csv", 30, 20);
  millrace.check_refused("eval regression --from a", "val.csv has changed");
}

TEST_CASE_METHOD(Photos, "the training table never labels --val-data's files of the same names") {
  for (int i = 0; i < 4; ++i) {
    write(fmt::format("flat/{}.jpg", i), encode_jpeg(photo(i % 2, i), 90));
    write(fmt::format("apart/more/{}.jpg", i), encode_jpeg(photo(1, 10 + i), 90));
  }
  write_text(millrace_ / "tables/a.csv", "file,label\n0.jpg,x\n1.jpg,y\n2.jpg,x\n3.jpg,y\n");
  write_text(millrace_ / "tables/b.csv", "file,label\n0.jpg,y\n1.jpg,y\n2.jpg,y\n3.jpg,y\n");
  const std::string run = one_epoch + " -d flat --labels tables/a.csv --val-data apart/more";
  const Exit unlabelled = millrace_("train " + run);
  CHECK(unlabelled.status == 2);
  CHECK_THAT(unlabelled.err, ContainsSubstring("--val-labels"));
  const Json summary = millrace_.train(run + " --val-labels tables/b.csv", "a");
  CHECK(summary["val"]["per_class"][1]["samples"] == 4);
  CHECK(millrace_("eval imagenet --from a --devices cpu --json").json() == summary["val"]);
}

TEST_CASE_METHOD(Photos, "a run of version 1 keeps the split that it drew") {
  millrace_.train(one_epoch + " -d photos/train --val-split 6 --monitor none", "a");
  make_version_1(millrace_ / "a/checkpoints/step-2.h5");
  REQUIRE(millrace_("eval imagenet --from a --probabilities p.csv").status == 0);
  const DatasetPtr drawn =
      hold_out(open_image_data(millrace_ / "photos/train").train, 6, 0).held_out;
  for (int i = 0; i < 6; ++i) {
    const auto name = relative(std::filesystem::path(drawn->get(i).name), millrace_ / "photos");
    CHECK_THAT(millrace_.text_of("p.csv"), ContainsSubstring(name.string()));
  }
}

TEST_CASE_METHOD(Photos, "--mistakes shows the confusion and the worst pictures, as text") {
  millrace_.train(tiny_imagenet + " -b 18 -e 40 --augment none --erase 0 --train-eval none", "a");
  write("photos/val/=red/<b>&.jpg", encode_jpeg(photo(2, 12), 90));
  const Json scores =
      millrace_("eval imagenet --from a --mistakes m.html --probabilities p.csv --json").json();
  CHECK(scores["per_class"][0] == Json{{"class", "=red"},
                                       {"samples", 3},
                                       {"predicted", 2},
                                       {"precision", 1},
                                       {"recall", 2.0 / 3},
                                       {"f1", 0.8}});
  CHECK_THAT(millrace_.text_of("p.csv"), ContainsSubstring("<b>&.jpg\",0,2,"));
  CHECK_THAT(millrace_.text_of("m.html"), ContainsSubstring("1 of 7 samples (val) are wrong") &&
                                              ContainsSubstring("data:image/jpeg;base64,/9j/") &&
                                              ContainsSubstring("taken for <b>sky blue</b>") &&
                                              ContainsSubstring("&#60;b&#62;&#38;.jpg") &&
                                              ContainsSubstring("Confusion matrix"));
  CHECK_THAT(millrace_("eval imagenet --from a --mistakes m.html").out,
             ContainsSubstring("1.000   0.667   0.800        3  =red"));
  write_text(millrace_ / "mine.html", "<p>mine");
  millrace_.check_refused("eval imagenet --from a --mistakes mine.html", "not an earlier page");
  millrace_.train("regression -e 1", "rows");
  millrace_.check_refused("eval regression --from rows --mistakes m.html", "--mistakes");
}

TEST_CASE("a prediction keeps the digits of a target with a large offset") {
  const Program millrace;
  std::string rows = "speed,arrival\n";
  for (int i = 0; i < 20; ++i)
    rows += fmt::format("{},{}\n", i * 7 % 11, 1'700'000'001 + (i * 7 % 11));
  write_text(millrace / "rows.csv", rows);
  millrace.train("regression -d rows.csv", "a");
  const Exit predicted = millrace("predict regression --from a rows.csv");
  CHECK_THAT(predicted.out, Catch::Matchers::StartsWith("rows.csv[0]: 1700000001\n"));
  CHECK_THAT(predicted.err, ContainsSubstring("Target: arrival"));
}

TEST_CASE("every output of a model of drawn digits says so") {
  const Program millrace;
  millrace.train("mnist --max-steps 1 --no-eval", "a");
  REQUIRE(
      millrace("export --from a --to a.safetensors").err.starts_with("This model was trained on"));
  millrace.write_digits("digits", 10);
  const std::string from = " mnist --from a.safetensors ";
  const auto says_so = ContainsSubstring("not MNIST");
  CHECK_THAT(millrace("eval" + from + "-d digits --mistakes m.html").out, says_so);
  CHECK_THAT(millrace.text_of("m.html"), says_so);
  CHECK_THAT(millrace("eval" + from + "-d digits --json").json()["warning"], says_so);
  const Exit predicted = millrace("predict" + from + "digits/t10k-images-idx3-ubyte --json");
  CHECK_THAT(predicted.err, says_so);
  CHECK_THAT(predicted.json()[0]["warning"], says_so);
}

}  // namespace
}  // namespace millrace::testing
