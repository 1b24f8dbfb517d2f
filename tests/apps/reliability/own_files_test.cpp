// No command replaces a file that is not Millrace's, and none passes on a path.

#include <csignal>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/image_data.hpp>
#include <millrace/models/safetensors.hpp>

#include "apps/reliability/folder_state.hpp"
#include "apps/tiny_runs.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string digits = digits_app.arguments;

TEST_CASE_METHOD(TinyRuns, "train refuses a folder where it would replace the user's file") {
  const bool holds_run = GENERATE(false, true);
  if (holds_run) millrace_.train(digits + " --trace" + up_to(5), "run");
  for (const std::string name :
       {"report.html", "trace.json", "summary.json", "config.toml", "log.csv", "steps.jsonl"}) {
    CAPTURE(holds_run);
    const auto file = millrace_ / "run" / name;
    const std::string command = "train --out run --trace " + digits + up_to(7);
    const std::string own = holds_run ? read_text(file) : "";
    write_text(file, "{\"mine\": 1}\n");
    millrace_.check_refused(command, name + " is not from a Millrace run");
    CHECK(read_text(file) == "{\"mine\": 1}\n");

    remove(file);
    write_text(millrace_ / "linked", own);
    create_symlink(millrace_ / "linked", file);
    millrace_.check_refused(command, name + " is a symbolic link");
    CHECK(millrace_.text_of("linked") == own);
    remove(file);
    if (holds_run) write_text(file, own);
  }
}

TEST_CASE_METHOD(TinyRuns, "the user's files with a checkpoint's name are never pruned or moved") {
  const std::string run = digits + " --keep 1 --save-every 1";
  millrace_.train(run + up_to(4), "run");
  REQUIRE(millrace_("pack -d photos --to run/checkpoints/step-1.h5").status == 0);
  write_text(millrace_ / "run/checkpoints/step-2.h5", "mine");
  write_text(millrace_ / "run/trace.json", "mine");
  write_text(millrace_ / "run/.report.html.partial", "mine");
  write_text(millrace_ / "run/.lock", "mine");
  const auto before = folder_state(millrace_ / "run");
  millrace_.train(run + up_to(6), "run");
  const auto after = folder_state(millrace_ / "run");
  for (const char* name : {"checkpoints/step-1.h5", "checkpoints/step-2.h5", "trace.json",
                           ".report.html.partial", ".lock"}) {
    CHECK(after.at(name) == before.at(name));
  }
  CHECK_FALSE(after.contains("checkpoints/step-4.h5"));

  rename(millrace_ / "run/checkpoints/step-1.h5", millrace_ / "run/best.h5");
  millrace_.check_refused("train --out run " + run + up_to(8), "not a Millrace checkpoint");
  CHECK(folder_state(millrace_ / "run").at("best.h5") == before.at("checkpoints/step-1.h5"));
}

TEST_CASE_METHOD(TinyRuns, "files that the user adds in mid-run are kept, and the run is saved") {
  const pid_t process = start_held(digits + " --save-every 1" + up_to(4), "step-1.h5");
  const Words names{"best.h5", "checkpoints/step-3.h5", "summary.json", "report.html"};
  for (const std::string& name : names) write_text(millrace_ / "run" / name, "my " + name);
  release();
  const Exit exit = millrace_.wait_for(process);
  CHECK(exit.status == 0);
  CHECK(millrace_.text_of("run/set-aside-1/step-3.h5") == "my checkpoints/step-3.h5");
  CHECK(millrace_.text_of("run/set-aside-2/best.h5") == "my best.h5");
  CHECK(millrace_.text_of("run/set-aside-3/summary.json") == "my summary.json");
  CHECK(millrace_.text_of("run/report.html") == "my report.html");
  CHECK_THAT(exit.err, ContainsSubstring("report.html is not Millrace's"));
  remove(millrace_ / "run/report.html");
  check_goes_on(digits);
}

TEST_CASE_METHOD(TinyRuns, "an earlier start's report and trace do not pass for a later one's") {
  millrace_.train(digits + " --trace" + up_to(2), "run");
  const std::string trace = millrace_.text_of("run/trace.json");
  const pid_t process = start_held(digits + " --save-every 1", "step-3.h5");
  kill(process, SIGKILL);
  millrace_.wait_for(process);
  CHECK_FALSE(exists(millrace_ / "run/report.html"));
  CHECK_FALSE(exists(millrace_ / "run/trace.json"));
  CHECK((millrace_.text_of("run/set-aside-1/trace.json") == trace));
}

TEST_CASE("a profile and an asked report go beside the user's files") {
  Program millrace;
  const std::string name = GENERATE("report.html", "trace.json");
  const std::string profile = "profile regression --devices cpu --max-steps 5 --out out";
  REQUIRE(millrace(profile).status == 0);
  write_text(millrace / "out" / name, "mine");
  REQUIRE(millrace(profile).status == 0);
  CHECK(exists(millrace / "out/profile/report.html"));

  millrace.environment = {"MILLRACE_PROFILE=out"};
  for (const char* run : {"a", "b"}) {
    millrace.train("regression --max-steps 2", run);
    CHECK_THAT(millrace.text_of("stderr"), ContainsSubstring("is in out/report-2.html"));
  }
  CHECK(millrace.text_of("out/" + name) == "mine");
}

TEST_CASE("an asked report does not print the control codes in its folder's name") {
  Program millrace;
  millrace.environment = {"MILLRACE_PROFILE=a\x1b[2Jb"};
  millrace.train("regression --max-steps 2", "run");
  CHECK_THAT(millrace.text_of("stderr"), ContainsSubstring("is in a\\x1B[2Jb/report.html"));
  CHECK(millrace.text_of("stderr").find('\x1b') == std::string::npos);
  CHECK(exists(millrace / "a\x1b[2Jb/report.html"));
}

TEST_CASE_METHOD(TinyRuns, "no output replaces the user's file or link") {
  millrace_.train(digits + up_to(1), "run");
  for (const auto& [command, file] : std::vector<std::pair<std::string, std::string>>{
           {"export --from run --to ", "x.safetensors"},
           {"eval mnist --from run --probabilities ", "x.csv"},
           {"eval mnist --from run --mistakes ", "x.html"},
           {"tokenize -d rhyme.txt --tokenizer char --to ", "x.tokens"},
           {"preview " + tiny_imagenet + " --count 1 --to ", "x.png"}}) {
    for (int i = 0; i < 2; ++i) CHECK(millrace_(command + file).status == 0);
    for (const std::string& target : {file, "no" + file}) {
      create_symlink(target, millrace_ / ("to-" + target));
      millrace_.check_refused(command + "to-" + target, "symbolic link");
    }
    write_text(millrace_ / file, "sample,file,target\n");
    millrace_.check_refused(command + file, "name another file");
    CHECK(millrace_.text_of(file) == "sample,file,target\n");
  }
}

TEST_CASE_METHOD(TinyRuns, "writers of one file have a temporary each, and a killed one's goes") {
  millrace_.train(digits + up_to(1), "run");
  const std::string command = "export --from run --to x.safetensors";
  set_disk({"DISK_KILL=1"});
  REQUIRE(millrace_(command).status == 128 + SIGKILL);
  REQUIRE(temporary_files().size() == 1);

  // The disk holds only a process that has printed something.
  set_disk({"DISK_HOLD=.x.safetensors.partial"});
  const pid_t first =
      millrace_.spawn({"/bin/sh", "-c", "echo >&2; exec \"$0\" " + command, MILLRACE_PROGRAM});
  millrace_.wait_until(first, [&] { return exists(millrace_ / "held"); });
  set_disk({});
  CHECK(millrace_(command).status == 0);
  CHECK(temporary_files().size() == 1);
  SECTION("both finish") {
    release();
    CHECK(millrace_.wait_for(first).status == 0);
    CHECK(read_safetensors(millrace_ / "x.safetensors").weights.contains("fc1.weight"));
  }
  SECTION("the user's file comes between") {
    write_text(millrace_ / "x.safetensors", "mine");
    release();
    CHECK(millrace_.wait_for(first).status == 2);
    CHECK(millrace_.text_of("x.safetensors") == "mine");
  }
  CHECK(temporary_files().empty());
}

TEST_CASE_METHOD(Rhymes, "an export spares what the user has since put into its folder") {
  write_byte_tokenizer("bytes");
  millrace_.train(tiny_gpt2 + " --tokenizer bytes --max-steps 1", "bpe");
  const std::string command = "export --from bpe --to hf";
  for (int i = 0; i < 2; ++i) REQUIRE(millrace_(command).status == 0);
  const auto exported = folder_state(millrace_ / "hf");
  REQUIRE(exported.size() == 8);
  for (const auto& [name, hash] : exported) {
    const std::string own = millrace_.text_of("hf/" + name);
    write_text(millrace_ / "hf" / name, "{\"mine\":1}\n");
    millrace_.check_refused(command, name + " is not from an export");
    write_text(millrace_ / "hf" / name, own);
  }
  millrace_.train(tiny_gpt2 + " --max-steps 1", "characters");
  REQUIRE(millrace_("export --from characters --to hf").status == 0);
  CHECK_FALSE(exists(millrace_ / "hf/vocab.json"));
}

class SharedFiles : protected TinyRuns {
 protected:
  /// Every path that a run stores is absolute, and so has the scratch folder's name.
  void check_has_no_path(const std::string& file) const {
    CAPTURE(file);
    const std::string name = (millrace_ / "").parent_path().filename();
    const std::string bytes = millrace_.text_of(file);
    REQUIRE_FALSE(bytes.empty());
    CHECK(bytes.find(name) == std::string::npos);
  }
};

TEST_CASE_METHOD(SharedFiles, "an export carries no path, and still knows its data") {
  std::string labels = "file,label\n";
  for (int i = 0; i < 6; ++i) {
    write(fmt::format("flat/{}.jpg", i), encode_jpeg(photo(i % 3, 10 + i), 90));
    labels += fmt::format("{}.jpg,{}\n", i, names.at(i % 3));
  }
  write_text(millrace_ / "labels.csv", labels);
  millrace_.train(tiny_imagenet + " -d flat --labels labels.csv --max-steps 1 --no-eval", "first");
  const Json summary = millrace_.train(
      tiny_imagenet + " -d photos/train --val-data flat --val-labels labels.csv -e 1", "second");
  for (const std::string run : {"first", "second"}) {
    REQUIRE(millrace_("export --to x.safetensors --from " + run).status == 0);
    check_has_no_path("x.safetensors");
  }
  const std::string eval = "eval imagenet --devices cpu --from x.safetensors --json";
  millrace_.check_refused(eval, "--data");
  CHECK(millrace_(eval + " -d flat --labels labels.csv").json()["loss"] == summary["val"]["loss"]);
  CHECK_THAT(millrace_(eval + " -d photos/train").err, ContainsSubstring("was trained on"));
  millrace_.train(tiny_imagenet + " --init x.safetensors --max-steps 1 --no-eval", "third");
}

TEST_CASE_METHOD(TinyRuns, "eval of an export asks for the data") {
  for (const TinyApp& app : tiny_apps) {
    const std::string name = app.arguments.substr(0, app.arguments.find(' '));
    millrace_.train(app.arguments + " --no-eval" + up_to(1), name);
    REQUIRE(millrace_("export --to x.safetensors --from " + name).status == 0);
    millrace_.check_refused("eval " + name + " --from x.safetensors", "to score with --data");
  }
}

TEST_CASE_METHOD(TinyRuns, "eval of an export finds the data that its app downloads") {
  create_directories(millrace_ / "cache");
  copy(test_data("mnist"), millrace_ / "cache/mnist");
  const Json summary = millrace_.train("mnist" + up_to(1), "run");
  REQUIRE(millrace_("export --from run --to x.safetensors").status == 0);
  CHECK(millrace_.text_of("x.safetensors").find("cache") == std::string::npos);
  CHECK(millrace_("eval mnist --from x.safetensors --json").json() == summary["test"]);
}

TEST_CASE_METHOD(SharedFiles, "nor do a GPT-2's exports, a token file or a pack") {
  const std::string text = millrace_ / "rhyme.txt";
  REQUIRE(millrace_("tokenize --tokenizer char --to x.tokens -d", {text}).status == 0);
  check_has_no_path("x.tokens");
  millrace_.train(tiny_gpt2 + " --max-steps 1", "run");
  REQUIRE(millrace_("export --from run --to x.safetensors").status == 0);
  check_has_no_path("x.safetensors");
  REQUIRE(millrace_("export --from run --to hf").status == 0);
  for (const auto& [name, hash] : folder_state(millrace_ / "hf")) check_has_no_path("hf/" + name);

  // Weights with no tokenizer remember the file that makes OpenAI's doubtful.
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"}) {
    remove(millrace_ / "hf" / name);
  }
  Json config = Json::parse(millrace_.text_of("hf/config.json"));
  config["bos_token_id"] = config["eos_token_id"] = nullptr;
  write_text(millrace_ / "hf/config.json", config.dump());
  write_text(millrace_ / "hf/spiece.model", "another");
  REQUIRE(millrace_("export --from hf --to x.safetensors").status == 0);
  check_has_no_path("x.safetensors");

  REQUIRE(millrace_("pack --to x.h5 -d", {millrace_ / "photos"}).status == 0);
  check_has_no_path("x.h5");
  CHECK(open_image_data(millrace_ / "x.h5").val->get(0).name == "val/=red/6.jpg");
}

}  // namespace
}  // namespace millrace::testing
