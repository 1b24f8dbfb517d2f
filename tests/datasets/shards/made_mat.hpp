#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <zlib.h>

namespace millrace::testing {

struct Synset {
  int number;
  std::string id, words;
  int children = 0;
};

/// A `meta.mat` in MATLAB's own manner: wide characters, and numbers in small types.
inline std::string made_mat(const std::vector<Synset>& synsets, bool is_compressed) {
  const auto word = [](std::size_t value, int bytes = 4) {
    std::string digits;
    for (; bytes > 0; --bytes, value >>= 8U) digits += static_cast<char>(value);
    return digits;
  };
  const auto element = [&](int type, const std::string& data) {
    const bool is_short = !data.empty() && data.size() <= 4;
    std::string bytes = word(type, is_short ? 2 : 4) + word(data.size(), is_short ? 2 : 4) + data;
    bytes.resize((bytes.size() + 7) / 8 * 8);
    return bytes;
  };
  const auto array = [&](int kind, std::size_t count, const std::string& name,
                         const std::string& content) {
    return element(14, element(6, word(kind, 8)) + element(5, word(1) + word(count)) +
                           element(1, name) + content);
  };
  const auto number = [&](int value) { return array(6, 1, "", element(4, word(value, 2))); };
  const auto text = [&](const std::string& narrow) {
    std::string wide;
    for (const char letter : narrow) wide += word(letter, 2);
    return array(4, narrow.size(), "", element(4, wide));
  };
  std::string names;
  for (std::string name : {"ILSVRC2012_ID", "WNID", "words", "gloss", "num_children", "children"}) {
    names += name.append(32 - name.size(), '\0');
  }
  std::string fields = element(5, word(32)) + element(1, names);
  for (const Synset& one : synsets) {
    fields += number(one.number) + text(one.id) + text(one.words) + text("") +
              number(one.children) + element(14, "");
  }
  std::string variable = array(2, synsets.size(), "synsets", fields);
  if (is_compressed) {
    std::vector<Bytef> packed(compressBound(variable.size()));
    uLongf size = packed.size();
    compress(packed.data(), &size, reinterpret_cast<const Bytef*>(variable.data()),
             variable.size());
    variable = word(15) + word(size) + std::string(packed.data(), packed.data() + size);
  }
  return std::string(124, ' ') + word(0x100, 2) + "IM" + variable;
}

}  // namespace millrace::testing
