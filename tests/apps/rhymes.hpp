#pragma once

#include <string>

#include <fmt/format.h>

#include "apps/program.hpp"

namespace millrace::testing {

/// 32 characters.
inline const std::string rhyme = "the mill wheel turns by a pond.\n";

/// On rhyme.txt an epoch has 9 steps, and 128 tokens are held out.
inline const std::string tiny_gpt2 =
    "gpt2 -d rhyme.txt --layers 1 --heads 2 --width 32 --context 16 -b 8";

/// The program, beside a text that repeats one line.
class Rhymes {
 protected:
  Rhymes() { write_text(millrace_ / "rhyme.txt", repeated(rhyme, 40)); }

  static std::string repeated(const std::string& text, int times) {
    std::string all;
    for (int i = 0; i < times; ++i) all += text;
    return all;
  }

  /// GPT-2's BPE with no merges. It names the bytes that are not printable from U+0100 on.
  void write_byte_tokenizer(const std::string& folder) const {
    std::string vocabulary;
    int stand_in = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      vocabulary += fmt::format(R"("\u{:04x}":{},)", is_printable ? byte : stand_in++, byte);
    }
    write_text(millrace_ / folder / "vocab.json", "{" + vocabulary + R"("<|endoftext|>":256})");
    write_text(millrace_ / folder / "merges.txt", "#version: 0.2\n");
  }

  Program millrace_;
};

}  // namespace millrace::testing
