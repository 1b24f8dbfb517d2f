// Text in the forms that users have it in, through the real program.

#include <catch2/catch_test_macros.hpp>

#include <millrace/models/model_state.hpp>

#include "apps/rhymes.hpp"
#include "datasets/parquet/parquet_writer.hpp"

namespace millrace::testing {
namespace {

const std::string one_text_step =
    "gpt2 --layers 1 --heads 1 --width 16 --context 16 -b 4 --max-steps 1";

TEST_CASE_METHOD(Rhymes, "a run on JSON Lines is the run on its documents, and keeps its field") {
  const std::string line = R"({"id": 7, "body": ")" + rhyme.substr(0, rhyme.size() - 1) + "\"}\n";
  write_text(millrace_ / "rhyme.jsonl", repeated(line, 40));
  millrace_.check_refused("train " + one_text_step + " -d rhyme.jsonl", "'body', 'id'");
  millrace_.check_refused("tokenize -d rhyme.txt --text-field body --to t", "not JSON Lines");

  const Json plain = millrace_.train(one_text_step + " -d rhyme.txt", "plain");
  const Json records = millrace_.train(one_text_step + " -d rhyme.jsonl --text-field body", "json");
  CHECK(records["val"] == plain["val"]);
  CHECK(millrace_("eval gpt2 --from json --json").json()["loss"] ==
        millrace_("eval gpt2 --from plain --json").json()["loss"]);
  CHECK(millrace_("eval gpt2 --from json --context 8 --json").json()["samples"] == 127);
}

TEST_CASE_METHOD(Rhymes, "a run on a list of Parquet shards is the run on their documents") {
  for (const auto& [name, rows] : {std::pair("part-08", 31), {"part-09", 0}, {"part-10", 9}}) {
    ColumnToWrite column{.name = "body"};
    column.values.assign(rows, rhyme);
    write_parquet(millrace_ / (std::string(name) + ".parquet"), {column});
  }
  const std::string data = " -d part-{08..10}.parquet --text-field body";
  const Json plain = millrace_.train(one_text_step + " -d rhyme.txt", "plain");
  CHECK(millrace_.train(one_text_step + data, "rows")["val"] == plain["val"]);
  CHECK(millrace_("eval gpt2 --from rows --json").json()["loss"] ==
        millrace_("eval gpt2 --from plain --json").json()["loss"]);
  CHECK(millrace_("inspect gpt2 --context 16 --json" + data).json()["tokens"]["val"] == 128);
  REQUIRE(millrace_("tokenize --to rows.tokens" + data).status == 0);
  REQUIRE(millrace_("tokenize --to plain.tokens -d rhyme.txt").status == 0);
  CHECK(millrace_.text_of("rows.tokens") == millrace_.text_of("plain.tokens"));
}

TEST_CASE_METHOD(Rhymes, "dev.txt is the validation part, and titles are only text") {
  for (const char* name : {"train.txt", "test.txt", "val_di_sole.md"}) {
    write_text(millrace_ / "parts" / name, repeated(rhyme, 3));
  }
  write_text(millrace_ / "parts/dev.txt", rhyme);
  const Json tokenized = millrace_("tokenize -d parts --to t --json").json();
  CHECK(tokenized["tokens"] == 7 * 32);
  CHECK(tokenized["left_out"].at(0)["what"] == "test.txt");
  const Json read = millrace_("inspect gpt2 -d parts --context 16 --json").json();
  CHECK(read["tokens"] == Json{{"train", 6 * 32}, {"val", 32}});
  CHECK(read["left_out"] == tokenized["left_out"]);
  CHECK(millrace_.train(one_text_step + " -d parts", "a")["val"]["samples"] == 31);
}

TEST_CASE_METHOD(Rhymes, "NumPy's token shards train, resume and score with no network") {
  const auto write_shard = [&](const std::string& name, int count) {
    const std::string header =
        fmt::format("{{'descr': '<u2', 'fortran_order': False, 'shape': ({},), }}\n", count);
    // Each id is 50,256, the last of GPT-2's.
    write_text(millrace_ / "shards" / name, std::string("\x93NUMPY\1") + '\0' +
                                                static_cast<char>(header.size()) + '\0' + header +
                                                repeated("\x50\xc4", count));
  };
  write_shard("shard_train_000001.npy", 200);
  write_shard("shard_val_000000.npy", 10);
  CHECK(millrace_.train(one_text_step + " -d shards", "a")["val"]["samples"] == 9);
  millrace_.check_refused("generate --from a", "GPT-2's tokenizer is needed");
  CHECK(millrace_("eval gpt2 --from a --json").json()["samples"] == 9);
  CHECK(millrace_.train("gpt2 --max-steps 2", "a")["steps"] == 2);
}

TEST_CASE_METHOD(Rhymes, "a run of version 1 still gets the braces that it was trained on") {
  write_text(millrace_ / "a.jsonl", repeated("{\"text\": \"the mill\"}\n", 40));
  millrace_.train(one_text_step + " -d a.jsonl --text-field none", "a");
  const Json scores = millrace_("eval gpt2 --from a --json").json();

  ModelState state = read_checkpoint(millrace_ / "a/checkpoints/step-1.h5");
  Json about = Json::parse(state.notes.at("about"));
  about.erase("reading");
  about.erase("reading_options");
  state.notes["about"] = about.dump();
  write_checkpoint(millrace_ / "old.h5", state);
  CHECK(scores["samples"] == 21 * 4 - 1);
  CHECK(millrace_("eval gpt2 --from old.h5 --json").json()["loss"] == scores["loss"]);
}

}  // namespace
}  // namespace millrace::testing
