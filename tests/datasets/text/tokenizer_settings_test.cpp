// What a tokenizer's other files add to its vocabulary, and what files beside data say of it.

#include <fmt/format.h>

#include <millrace/datasets/download.hpp>
#include <millrace/datasets/text/tokenizer_clues.hpp>

#include "datasets/text/texts.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;

/// A folder with the small BPE as vocab.json and merges.txt. `<|endoftext|>` is 270, the last id.
struct TokenizerFolder {
  TokenizerFolder() { write_small_bpe(folder.path()); }

  Tokenizer load() const { return Tokenizer::load(folder.path()); }
  Tokenizer with(const std::string& file, const std::string& text) const {
    write_text(folder / file, text);
    return load();
  }
  Tokenizer with_post_processor(const std::string& json) const {
    const std::string key = R"("post_processor":)";
    std::string text = small_bpe().to_text();
    return with("tokenizer.json", text.replace(text.find(key) + key.size(), 4, json));
  }

  ScratchFolder folder;
};

void check_it_is_kept(const Tokenizer& tokenizer) {
  const ScratchFolder saved;
  tokenizer.save(saved.path());
  for (const Tokenizer& again :
       {Tokenizer::from_text(tokenizer.to_text(), "x"), Tokenizer::load(saved.path())}) {
    CHECK(again.document_marks() == tokenizer.document_marks());
    CHECK((again.to_text() == tokenizer.to_text()));
  }
}

const std::string text_piece = R"({"Sequence": {"id": "A"}})";
const std::string mark_piece = R"({"SpecialToken": {"id": "m"}})";

std::string template_of(const std::string& pieces, const std::string& ids = "270") {
  return fmt::format(
      R"({{"type": "TemplateProcessing", "single": [{}], "special_tokens": {{"m": {{"ids": [{}]}}}}}})",
      pieces, ids);
}

TEST_CASE_METHOD(TokenizerFolder, "a post_processor gives the marks of a document") {
  const std::string starts = template_of(mark_piece + ',' + text_piece);
  const std::vector<std::pair<std::string, DocumentMarks>> cases{
      {R"({"type": "ByteLevel"})", {}},
      {template_of(text_piece), {}},
      {starts, {{270}, {}}},
      {template_of(text_piece + ',' + mark_piece, "10, 270"), {{}, {10, 270}}},
      {R"({"type": "Sequence", "processors": [{"type": "ByteLevel"}, )" + starts + "]}",
       {{270}, {}}},
      {R"({"type": "RobertaProcessing", "cls": ["a", 97], "sep": ["b", 98]})", {{97}, {98}}}};
  for (const auto& [json, marks] : cases) {
    CAPTURE(json);
    const Tokenizer tokenizer = with_post_processor(json);
    CHECK(tokenizer.document_marks() == marks);
    CHECK((tokenizer.fingerprint() == small_bpe().fingerprint()) == marks.empty());
    check_it_is_kept(tokenizer);
  }
  const auto check = [&](const std::string& json, const std::string& cause) {
    check_refused([&] { with_post_processor(json); }, {"tokenizer.json", cause});
  };
  check(R"({"type": "Other"})", "post_processor 'Other'");
  check(template_of(text_piece + ',' + text_piece), "repeats");
  check(template_of(mark_piece + ',' + text_piece, "271"), "a token that it lacks");
  check(R"({"type": "Sequence", "processors": [)" + starts + ',' + starts + "]}", "two steps");
}

TEST_CASE_METHOD(TokenizerFolder, "add_bos_token applies unless a tokenizer.json disagrees") {
  const Tokenizer tokenizer =
      with("tokenizer_config.json",
           R"({"add_bos_token": true, "add_eos_token": true, "bos_token": "<s>"})");
  CHECK(tokenizer.document_marks() == DocumentMarks{{271}, {270}});
  CHECK(tokenizer.encode("a") == Ids{97});
  check_it_is_kept(tokenizer);

  write_text(folder / "tokenizer_config.json", R"({"add_bos_token": true})");
  check_refused([&] { with_post_processor("null"); },
                {"tokenizer_config.json", "remove add_bos_token"});
  CHECK(with_post_processor(template_of(mark_piece + ',' + text_piece)).document_marks() ==
        DocumentMarks{{270}, {}});
}

TEST_CASE_METHOD(TokenizerFolder, "special tokens without an id get one in Hugging Face's order") {
  const Tokenizer tokenizer = with("tokenizer_config.json", R"({
      "additional_special_tokens": ["<b>", {"content": "<a>"}], "image_token": "<i>",
      "mask_token": "<m>", "pad_token": "<p>", "sep_token": "<s>", "cls_token": null})");
  CHECK(tokenizer.encode("<s><p><m><i><b><a>") == Ids{271, 272, 273, 274, 275, 276});
  check_it_is_kept(tokenizer);
  CHECK(tokenizer.to_text().find(R"("additional_special_tokens":["<b>","<a>"])") !=
        std::string::npos);
}

TEST_CASE_METHOD(TokenizerFolder,
                 "the older files count unless the config lists the added tokens") {
  with_post_processor("null");
  write_text(folder / "added_tokens.json", R"({"<a>": 271})");
  write_text(folder / "special_tokens_map.json", R"({"pad_token": "<m>"})");
  CHECK(with("tokenizer_config.json", R"({"pad_token": "<c>"})").encode("<a><m>") == Ids{271, 272});
  const Tokenizer listed =
      with("tokenizer_config.json", R"({"pad_token": "<c>", "added_tokens_decoder": {}})");
  CHECK(listed.size() == 272);
  CHECK(listed.encode("<c>") == Ids{271});
}

TEST_CASE_METHOD(TokenizerFolder,
                 "a normalized token gives way to a special one that overlaps it") {
  const Tokenizer tokenizer = with("added_tokens.json", R"({"x<": 271})");
  CHECK(tokenizer.encode("x<x<|endoftext|>") == Ids{271, 'x', 270});
  check_it_is_kept(tokenizer);
}

TEST_CASE_METHOD(TokenizerFolder, "settings that would give other ids are refused") {
  for (const auto& [json, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"split_special_tokens": true})", "split_special_tokens"},
           {R"({"tokenizer_class": "RobertaTokenizer"})", "RobertaTokenizer"},
           {R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})", "auto_map"},
           {R"({"mask_token": {"content": "<m>", "lstrip": true}})", "lstrip"},
           {R"({"image_token": "<i>", "audio_token": "<a>"})", "roles of its own"}}) {
    write_text(folder / "tokenizer_config.json", json);
    check_refused([&] { load(); }, {"tokenizer_config.json", cause});
  }
}

TEST_CASE("a stored tokenizer of version 1 keeps its text and its fingerprint") {
  const std::string stored =
      R"({"special_tokens":{"pad_token":"<|pad|>","unk_token":"<|unk|>","bos_token":"<|start|>",")"
      R"(eos_token":"<|sep|>"},"version":"1.0","truncation":null,"padding":null,"added_tokens":[{)"
      R"("id":0,"content":"<|pad|>","single_word":false,"lstrip":false,"rstrip":false,"normalized)"
      R"(":false,"special":true},{"id":1,"content":"<|unk|>","single_word":false,"lstrip":false,")"
      R"(rstrip":false,"normalized":false,"special":true},{"id":2,"content":"<|start|>","single_w)"
      R"(ord":false,"lstrip":false,"rstrip":false,"normalized":false,"special":true},{"id":3,"con)"
      R"(tent":"<|sep|>","single_word":false,"lstrip":false,"rstrip":false,"normalized":false,"sp)"
      R"(ecial":true}],"normalizer":null,"pre_tokenizer":null,"post_processor":null,"decoder":{"t)"
      R"(ype":"Fuse"},"model":{"type":"BPE","dropout":null,"unk_token":"<|unk|>","continuing_subw)"
      R"(ord_prefix":null,"end_of_word_suffix":null,"fuse_unk":false,"vocab":{"<|pad|>":0,"<|unk|)"
      R"(>":1,"<|start|>":2,"<|sep|>":3,"a":4},"merges":[]}})";
  const Tokenizer tokenizer = Tokenizer::from_text(stored, "x");
  CHECK(tokenizer.to_text() == stored);
  CHECK(tokenizer.fingerprint() == "9691502e70742969");
}

TEST_CASE_METHOD(TextRig, "a failure of the hub never changes a vocabulary") {
  LoopbackServer hub;
  const ScopedVariable endpoint("HF_ENDPOINT", hub.url());
  const ScopedVariable their_cache("HF_HUB_CACHE", folder / "theirs");
  const ScopedVariable online("MILLRACE_OFFLINE", std::nullopt);
  const ScopedVariable hub_online("HF_HUB_OFFLINE", std::nullopt);
  const ScopedVariable no_proxy("no_proxy", "*");
  const ScopedVariable no_retries("MILLRACE_RETRIES", "0");
  const auto load = [] { return Tokenizer::load("hf:me/words"); };
  const auto load_offline = [&] {
    const ScopedVariable offline("MILLRACE_OFFLINE", "1");
    return load();
  };
  const std::string files = "/me/words/resolve/main/";
  write_small_bpe(folder.path());
  write("special_tokens_map.json", R"({"pad_token": "<p>"})");
  for (const std::string name :
       {"tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json"}) {
    hub.serve(files + name, {.status = 429});
    check_refused<DownloadError>(load, {name, "HTTP 429"});
    check_refused<DownloadError>(load_offline, {name, "MILLRACE_OFFLINE"});
    hub.serve(files + name,
              fs::exists(folder / name) ? Reply{read_text(folder / name)} : Reply{.status = 404});
  }
  CHECK(load().encode("<p>") == Ids{271});
  CHECK(load_offline().encode("<p>") == Ids{271});
}

TEST_CASE_METHOD(TextRig,
                 "offline, a cache with no record of absent files serves where it is safe") {
  const ScopedVariable their_cache("HF_HUB_CACHE", folder / "theirs");
  const ScopedVariable offline("MILLRACE_OFFLINE", "1");
  for (const std::string model : {"openai-community/gpt2", "me/words"}) {
    write_text(cache / "hub" / model / "tokenizer.json", small_bpe().to_text());
    write_text(cache / "hub" / model / "tokenizer_config.json", "{}");
  }
  CHECK(Tokenizer::load("hf:openai-community/gpt2").size() == 271);
  check_refused<DownloadError>([] { Tokenizer::load("hf:me/words"); },
                               {"special_tokens_map.json", "one run with the network"});
  write_text(cache / "hub/me/words/special_tokens_map.json", R"({"pad_token": "<p>"})");
  CHECK(Tokenizer::load("hf:me/words").size() == 272);
}

TEST_CASE("OpenAI's vocabulary fits only its own size, padded or not") {
  for (const int rows : {50257, 50264, 50304, 50432, 51200}) CHECK(detail::openai_gpt2.fits(rows));
  for (const int rows : {50256, 50258, 50260, 50265, 52000, 65536})
    CHECK_FALSE(detail::openai_gpt2.fits(rows));
}

TEST_CASE("files beside the data speak against another tokenizer") {
  const Tokenizer small = small_bpe();
  const detail::AssumedTokenizer assumed{small.size(), small.fingerprint()};
  const auto clue_of = [&](const std::string& name, const std::string& content) {
    const ScratchFolder folder;
    write_text(folder / name, content);
    return detail::clue_against(assumed, folder.path()).value_or("none");
  };
  for (const std::string name : {"spiece.model", "vocab.txt", "merges.txt", "tokenizer.json",
                                 "cl100k.tiktoken", "tokenizer/vocab.json"}) {
    CHECK(clue_of(name, "{}").ends_with(name + " may be of another tokenizer"));
  }
  CHECK(clue_of("meta.json", R"({"data": {"vocab_size": 300}})").ends_with("vocab_size of 300"));
  CHECK(clue_of("info.yaml", "vocab_size: 300\n").ends_with("vocab_size of 300"));
  CHECK(clue_of("meta.pkl", std::string("\x80\x02}X\x0a\0\0\0vocab_sizeKAs.", 22))
            .ends_with("vocab_size of 65"));
  CHECK(clue_of("meta.json", R"({"vocab_size": 320})") == "none");
  CHECK(clue_of("tokenizer.json", small.to_text()) == "none");
  CHECK(clue_of("train_tokenizer.py", "vocab_size = 300") == "none");
}

}  // namespace
}  // namespace millrace::testing
