#include <algorithm>

#include "datasets/store/minio.hpp"
#include "datasets/text/corpus.hpp"

namespace millrace::testing {
namespace {

TEST_CASE_METHOD(TextRig, "text in S3 gives the tokens of its copy on a disk, until it changes") {
  const Documents documents = made_documents(100);
  write_shards(folder / "set/train/a", ".parquet", documents);
  write_shards(folder / "set/train/a-b", ".jsonl.zst", made_documents(30));
  write_documents(folder / "set/train/z.jsonl.gz", made_documents(20));
  write_documents(folder / "set/validation-0.parquet", made_documents(10));
  write("set/README.md", "About this set");
  write("set/program", "\177ELF\2\1");
  write("plain/wiki_00", "one");
  write("plain/wiki_01", "two");
  write("ids/train.bin", std::string("\1\0\2\0", 4));
  const Tokenizer bpe = small_bpe();
  write_token_file({folder / "plain"}, bpe, folder / "own");
  const Minio store;
  store.put_folder(folder.path());

  for (const std::string name : {"set", "set/", "set/train/a/{4..0}.parquet", "plain",
                                 "set/train/z.jsonl.gz", "set/validation-0.parquet"}) {
    CAPTURE(name);
    std::vector<LeftOut> local;
    std::vector<LeftOut> remote;
    write_token_file({folder / name}, bpe, cache / "local", &local);
    write_token_file({"s3://bucket/" + name}, bpe, cache / "remote", &remote);
    CHECK((read_text(cache / "remote") == read_text(cache / "local")));
    CHECK(remote == local);
  }

  CHECK(text_of({"s3://bucket/plain"}) == "one\ntwo");
  store.put("plain/wiki_01", "owt");
  CHECK(text_of({"s3://bucket/plain"}) == "one\nowt");
  for (const std::string name : {"ids", "ids/train.bin", "own"}) {
    check_refused([&] { text_of({"s3://bucket/" + name}); }, {"holds tokens", "copy it"});
  }
  check_refused([&] { write_token_file({folder / "plain"}, bpe, "s3://bucket/out"); },
                {"is an address"});
}

TEST_CASE_METHOD(TextRig, "remote text is fetched once, and no credentials are kept") {
  LoopbackServer server;
  const S3Environment environment(server.url());
  const auto serve = [&](const std::string& document) {
    const std::string tag = "ETag: \"" + document + "\"\r\n";
    for (const char* path :
         {"/a.jsonl?X-Amz-Signature=secret-1", "/a.jsonl?X-Amz-Signature=secret-2"}) {
      server.serve(path, {.body = json_lines({document}), .headers = tag, .has_ranges = true});
    }
  };
  const auto read = [&](const char* key) {
    const std::string address =
        "http://me:secret-0@" + server.url().substr(7) + "/a.jsonl?X-Amz-Signature=";
    return text_of({address + key});
  };
  serve("one");
  CHECK(read("secret-1") == "one\n");
  // The same tag and size: this would be read only if it were fetched.
  server.serve("/a.jsonl?X-Amz-Signature=secret-2",
               {.body = json_lines({"eno"}), .headers = "ETag: \"one\"\r\n", .has_ranges = true});
  CHECK(read("secret-2") == "one\n");
  serve("two");
  CHECK(read("secret-2") == "two\n");

  CHECK_FALSE(notices.mention("secret"));
  for (const auto& entry : std::filesystem::recursive_directory_iterator(cache.path())) {
    const std::string content = entry.is_regular_file() ? read_text(entry) : "";
    CHECK((entry.path().string() + content).find("secret") == std::string::npos);
    CHECK(content.find("\"text\"") == std::string::npos);
  }
}

TEST_CASE_METHOD(TextRig, "texts that a query chooses each keep their tokens") {
  LoopbackServer server;
  const S3Environment environment(server.url());
  // With the same tag and size, the second text would be read only if it were fetched.
  for (const char* served : {"one", "eno"}) {
    for (const std::string path : {"/a.jsonl?set=1", "/a.jsonl?set=2"}) {
      server.serve(
          path, {.body = json_lines({served}), .headers = "ETag: \"1\"\r\n", .has_ranges = true});
      CHECK(text_of({server.url() + path}) == "one\n");
    }
  }
}

}  // namespace
}  // namespace millrace::testing
