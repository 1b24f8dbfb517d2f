// Names that a terminal would obey, and paths that are not UTF-8.

#include <cstdlib>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include <millrace/base/detail/stored_text.hpp>
#include <millrace/base/detail/utf8.hpp>

#include "apps/launcher.hpp"
#include "apps/photos.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::string_literals;

class Names : protected Photos {
 protected:
  /// Checks that a command says `unruly` only as it is spelled out.
  static void check_spelled_out(const Exit& exit) {
    const std::string all = exit.out + exit.err;
    CAPTURE(for_terminal(all));
    for (const std::string& code : codes) CHECK(all.find(code) == std::string::npos);
    CHECK_THAT(all, ContainsSubstring(R"(a\x1B[2J\r\x07\u009B\u202E\nz)"));
  }

  /// What a command writes to a terminal, which must be no more than that buffers.
  std::string on_terminal(const std::string& command, const Words& more) {
    static int terminal = -1;
    const int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    REQUIRE((grantpt(master) == 0 && unlockpt(master) == 0));
    terminal = open(ptsname(master), O_WRONLY | O_NOCTTY | O_CLOEXEC);
    termios modes{};
    cfmakeraw(&modes);
    tcsetattr(terminal, TCSANOW, &modes);
    millrace_.prepare = [] { dup2(terminal, STDOUT_FILENO); };
    CHECK(millrace_(command, more).status == 0);
    millrace_.prepare = nullptr;
    close(terminal);
    std::string shown;
    for (char letter = 0; read(master, &letter, 1) == 1;) shown += letter;
    close(master);
    return shown;
  }

  inline static const Words codes{"\x1b", "\r", "\a", "\xc2\x9b", "\xe2\x80\xae", "\nz"};
  inline static const std::string unruly = "a\x1b[2J\r\a\xc2\x9b\xe2\x80\xae\nz";
};

TEST_CASE_METHOD(Names, "no command prints the control codes in a name") {
  for (const std::string part : {"photos/train/", "photos/val/"}) {
    rename(millrace_ / (part + "=red"), millrace_ / (part + unruly));
  }
  const std::string run = unruly + ".run";
  check_spelled_out(millrace_("train --max-steps 1 " + tiny_imagenet, {"--out", run}));
  check_spelled_out(millrace_("inspect " + tiny_imagenet));
  check_spelled_out(millrace_("eval imagenet --from", {run}));
  check_spelled_out(millrace_("predict imagenet photos/val --from", {run}));
  check_spelled_out(millrace_("preview " + tiny_imagenet + " --to", {unruly + ".png"}));
  check_spelled_out(millrace_("pack -d photos --to", {unruly + ".h5"}));
  check_spelled_out(millrace_("eval imagenet --from", {unruly + ".none"}));
  check_spelled_out(millrace_("train mnist --lr", {unruly}));

  const Exit json = millrace_("predict imagenet photos/val --json --from", {run});
  CHECK(json.json()[0]["file"] == "photos/val/" + unruly + "/6.jpg");
  for (const std::string& code : codes) CHECK(json.out.find(code) == std::string::npos);
}

TEST_CASE_METHOD(Names, "notices and errors have no control codes, whichever rank they are from") {
  write_text(millrace_ / "photos/train/=red" / (unruly + ".jpg"), "no image");
  const std::string train = "train " + tiny_imagenet + " --devices cpu -e 1 --out ";
  check_spelled_out(millrace_(train + "a --on-bad-sample skip"));
  const Launcher mpirun(millrace_);
  check_spelled_out(mpirun({"-n 2 millrace " + train + "b --on-bad-sample skip"}));
  check_spelled_out(mpirun({"-n 2 millrace " + train + "c"}));
}

TEST_CASE_METHOD(Names, "generated text is spelled out for a terminal, and not for a pipe") {
  std::string text;
  for (int i = 0; i < 100; ++i) text += "a\x1b[2J\tb\n";
  write_text(millrace_ / "text.txt", text);
  millrace_.train("gpt2 -d text.txt --layers 1 --heads 1 --width 8 --context 8 --max-steps 1", "a");
  const std::string command = "generate --from a --max-tokens 40 --prompt";
  const std::string piped = millrace_(command, {"a\x1b[2J\tb\n"}).out;
  const std::string shown = on_terminal(command, {"a\x1b[2J\tb\n"});
  CHECK(piped.starts_with("a\x1b[2J\tb\n"));
  CHECK(shown.starts_with("a\\x1B[2J\tb\n"));
  CHECK(shown.find('\x1b') == std::string::npos);
}

TEST_CASE_METHOD(Names, "paths that are not UTF-8 are stored exactly, and found again") {
  const std::string data = "caf\xe9";
  const std::string run = "r\xfcn";
  const std::string broken = data + "/val/=red/\xff.jpg";
  rename(millrace_ / "photos", millrace_ / data);
  write_text(millrace_ / broken, "no image");
  const Json first = millrace_.train(
      tiny_imagenet + " -d " + data + " -e 2 --max-steps 3 --on-bad-sample skip", run);
  CHECK(first["data"].get<std::string>().ends_with("/caf\0E9"s));
  CHECK(detail::unescape_bytes(first["folder"].get<std::string>()).ends_with(run));
  CHECK_THAT(detail::unescape_bytes(first["skipped"][0].get<std::string>()),
             ContainsSubstring(broken));
  std::string config = millrace_.text_of(run + "/config.toml");
  CHECK(detail::valid_utf8_length(config) == config.size());

  SECTION("from this config.toml") {}
  SECTION("from one with the bytes themselves, as older runs have") {
    const std::string spelled = R"(caf\u0000E9)";
    config.replace(config.find(spelled), spelled.size(), data);
    write_text(millrace_ / run / "config.toml", config);
  }
  const Json resumed = millrace_.train("imagenet --max-steps 4", run);
  CHECK(resumed["steps"] == 4);
  CHECK(resumed["skipped"] == first["skipped"]);
  CHECK(millrace_("eval imagenet --json --from " + run).json()["samples"] == 6);

  const std::string predict = "predict imagenet --from " + run + " " + data + "/val/grün";
  const std::string file = data + "/val/grün/6.jpg";
  CHECK(millrace_(predict).out.starts_with(file + ": "));
  CHECK(on_terminal(predict, {}).starts_with(R"(caf\xE9/val/grün/6.jpg: )"));
  CHECK(millrace_(predict + " --json").json()[0]["file"] == "caf\0E9/val/grün/6.jpg"s);
}

TEST_CASE("every string of bytes is stored as UTF-8, and comes back") {
  // Cut off, overlong, a surrogate, past U+10FFFF, and text that only looks like an escape.
  for (const std::string text : {"", "\xe2\x82", "\xc0\xafé", "\xed\xa0\x80", "\xf4\x90\x80\x80",
                                 "\xe9\x45\x39", R"(\u0000E9 \xE9 "%E9")"}) {
    const Json stored = Json::parse(detail::dump_json(Json{{"names", {text}}}));
    CHECK(detail::unescape_json(stored)["names"][0] == text);
    CHECK(Json::parse(detail::quoted_string(text)) == stored["names"][0]);
  }
}

TEST_CASE("a message keeps its lines only if it indents one") {
  CHECK(printable_message("a\nb\xe9") == R"(a\nb\xE9)");
  CHECK(printable_message("run\n  a\nb") == "run\n  a\n  b");
}

}  // namespace
}  // namespace millrace::testing
