#include <algorithm>
#include <cmath>
#include <limits>

#include <millrace/models/safetensors.hpp>

#include "datasets/helpers.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using namespace std::string_literals;
using Floats = std::vector<float>;

template <class T>
std::string packed(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string entry(const std::string& name, const std::string& type, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

std::string stored(const std::string& entries, const std::string& data) {
  return packed<std::uint64_t>({entries.size() + 2}) + '{' + entries + '}' + data;
}

Floats floats_of(const Tensor& tensor) {
  return {tensor.span<float>().begin(), tensor.span<float>().end()};
}

struct Scratch {
  ScratchFolder folder;
  fs::path file = folder / "w.safetensors";

  WeightFile read(const std::string& bytes) const {
    fs::remove(file);
    write_text(file, bytes);
    return read_safetensors(file);
  }
  void refuses(const std::string& bytes, std::vector<std::string> parts) const {
    parts.insert(parts.begin(), file.string());
    check_refused([&] { read(bytes); }, parts);
  }
};

const std::string every_type = stored(
    R"("__metadata__":{"format":"pt"},)" + entry("wide", "F64", "2", "0,16") + ',' +
        entry("count", "I64", "", "16,24") + ',' + entry("none", "F32", "0,3", "24,24") + ',' +
        entry("brain", "BF16", "1,2", "24,28") + ',' + entry("small", "I16", "1", "28,30") + ',' +
        entry("mask", "BOOL", "3", "30,33") + ',' + entry("odd", "F32", "", "33,37"),
    packed<double>({0.1, -2}) + packed<std::int64_t>({1LL << 40}) +
        packed<std::uint16_t>({0x3f80, 0xc049}) + packed<std::int16_t>({-7}) + "\1\0\1"s +
        packed<float>({2.5F}));

TEST_CASE_METHOD(Scratch, "safetensors of every type are read, aligned or not") {
  const WeightFile content = read(every_type);
  CHECK(content.weights.size() == 4);
  CHECK(floats_of(content.weights.at("wide")) == Floats{0.1F, -2});
  CHECK(floats_of(content.weights.at("brain")) == Floats{1, -3.140625F});
  CHECK(floats_of(content.weights.at("odd")) == Floats{2.5F});
  CHECK(content.weights.at("brain").shape == Shape{1, 2});
  CHECK(content.weights.at("none").shape == Shape{0, 3});
  CHECK(content.counters == decltype(content.counters){{"count", 1LL << 40}, {"small", -7}});
  CHECK(content.skipped == std::vector<std::string>{"mask"});
  CHECK(content.metadata.at("format") == "pt");
}

TEST_CASE_METHOD(Scratch, "every F16 value is read exactly") {
  std::vector<std::uint16_t> all(65536);
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = i;
  const Floats values =
      floats_of(read(stored(entry("h", "F16", "65536", "0,131072"), packed(all))).weights.at("h"));
  int wrong = 0;
  for (const int bits : all) {
    const int exponent = bits / 1024 % 32;
    const int fraction = bits % 1024;
    double size = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    if (exponent == 31) size = std::numeric_limits<double>::infinity();
    const float value = values[bits];
    const bool right = exponent == 31 && fraction > 0 ? std::isnan(value) : std::abs(value) == size;
    wrong += right && std::signbit(value) == (bits >= 32768) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE_METHOD(Scratch, "a written file has the format's bytes, and reads back") {
  WeightFile content{.weights = {{"a", host_tensor({1})}}, .counters = {{"n", 3}}};
  content.weights["a"].span<float>()[0] = 1.5F;
  write_safetensors(file, content);
  CHECK(read_text(file) == packed<std::uint64_t>({112}) +
                               R"({"a":{"data_offsets":[8,12],"dtype":"F32","shape":[1]},)"
                               R"("n":{"data_offsets":[0,8],"dtype":"I64","shape":[]}}     )" +
                               packed<std::int64_t>({3}) + packed<float>({1.5F}));

  content = read(every_type);
  content.metadata["classes"] = "[\"猫\",\n\"dog\"]";
  write_safetensors(file, content);
  const WeightFile again = read_safetensors(file);
  CHECK(again.counters == content.counters);
  CHECK(again.metadata == content.metadata);
  for (const auto& [name, tensor] : content.weights) {
    CHECK(again.weights.at(name).shape == tensor.shape);
    CHECK(floats_of(again.weights.at(name)) == floats_of(tensor));
  }
  write_safetensors(file, {});
  CHECK(read_safetensors(file).weights.empty());
}

TEST_CASE_METHOD(Scratch, "a failed write leaves the old file") {
  write_text(file, "old");
  WeightFile content{.weights = {{"a", host_tensor({2})}}, .counters = {{"a", 1}}};
  check_refused<Error>([&] { write_safetensors(file, content); }, {"'a'", "taken"});
  content.weights["a"].type = DType::i32;
  check_refused<Error>([&] { write_safetensors(file, content); }, {"'a'", "not f32"});
  check_refused<Error>([&] { write_safetensors(folder / "no/w", {}); }, {"cannot write"});
  CHECK(read_text(file) == "old");
}

TEST_CASE_METHOD(Scratch, "a damaged tensor is named") {
  const std::string first = entry("a", "F32", "2", "0,8") + ',';
  const std::vector<std::pair<std::string, std::string>> cases{
      {entry("b", "F32", "3", "8,20"), "cut off"},
      {entry("b", "F32", "3", "4,16"), "overlaps 'a'"},
      {entry("b", "F32", "1", "12,16"), "no tensor owns"},
      {entry("b", "F32", "3", "8,16"), "F32[3], which takes 12 bytes, but its offsets span 8"},
      {entry("b", "F32", "2", "16,8"), "a start and an end"},
      {entry("b", "F32", "2", "8"), "a start and an end"},
      {entry("b", "F32", "2", "8,18446744073709551615"), "whole number"},
      {entry("b", "F32", "-2", "8,16"), "whole number"},
      {entry("b", "F32", "2.0", "8,16"), "whole number"},
      {entry("b", "F32", "4611686018427387906", "8,16"), "overflows"},
      {entry("b", "F32", "4294967296,4294967296,0", "8,8"), "overflows"},
      {entry("b", "F32", "1,1,1,1,1,2", "8,16"), "6 axes"},
      {entry("b", "F8_E4M3", "8", "8,16"), "'F8_E4M3', which is unknown or quantised"},
      {R"("b":7)", "no dtype"},
      {R"("b":{"dtype":"F32"})", "no list named shape"}};
  for (const auto& [second, problem] : cases) {
    refuses(stored(first + second, std::string(16, 0)), {"the tensor 'b'", problem});
  }
}

TEST_CASE_METHOD(Scratch, "damage to the whole file is explained") {
  for (std::size_t size = 0; size < every_type.size(); ++size) {
    refuses(every_type.substr(0, size), {"cut off"});
  }
  refuses(every_type + "xy", {"2 bytes follow the last tensor"});
  refuses(packed<std::uint64_t>({~0ULL}) + "{}", {"the most is 16777216"});
  refuses(stored("nonsense", ""), {"not a JSON object"});
  refuses(stored(R"("__metadata__":{"k":1})", ""), {"'k' is not text"});
  refuses(stored("\"a\":" + std::string(100'000, '[') + std::string(100'000, ']'), ""),
          {"nested more than 512 deep"});
  check_refused([&] { read_safetensors(folder / "absent"); }, {"absent", "No such file"});
  check_refused([&] { read_safetensors(folder.path()); }, {"a folder"});
}

TEST_CASE_METHOD(Scratch, "a file of another kind gets advice") {
  refuses("version https://git-lfs.github.com/spec/v1\noid sha256:80c4\n", {"git lfs pull"});
  refuses("PK\3\4\0\0\10\10\0\0\0\0model/data.pkl"s, {"torch.save", "save_file"});
  refuses("\x80\2\x8a\nl\xfc\x9c\x46\xf9 j\xa8P\x19", {"torch.save", "save_file"});
  refuses("\x80\4\x95\x10\1\0\0\0\0\0\0}\x94"s, {"torch.save"});
  refuses("\x89HDF\r\n\x1a\n and more", {"HDF5"});
  refuses("<!DOCTYPE html>", {"a web page"});
  refuses("just some text", {"not a safetensors file"});
  // A header of 640 bytes starts the file as a pickle would.
  CHECK(read(stored(std::string(638, ' '), "")).weights.empty());
}

TEST_CASE_METHOD(Scratch, "a mutated safetensors file is read or refused, and nothing else") {
  const std::vector<std::string> pieces{"0", "9",  "-",    ",",    "[",   "]",
                                        "{", "\"", "null", "1e99", "I64", "9223372036854775807"};
  const std::size_t data_start = every_type.size() - 37;
  constexpr int rounds = 3000;
  int refused = 0;
  for (int seed = 0; seed < rounds; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    // The length is kept right, so that most edits reach the checks behind it.
    std::string entries = every_type.substr(9, data_start - 10);
    for (auto edits = 1 + random.below(2); edits > 0; --edits) {
      std::size_t at = random.below(entries.size());
      if (seed % 2 == 0) at = std::min(entries.find_first_of("0123456789", at), entries.size());
      entries.replace(at, random.below(3), pieces[random.below(pieces.size())]);
    }
    std::string bytes = stored(entries, every_type.substr(data_start));
    if (seed % 5 == 0) bytes[random.below(bytes.size())] = static_cast<char>(random.next());
    try {
      std::int64_t elements = 0;
      for (const auto& [name, tensor] : read(bytes).weights) elements += tensor.elements();
      REQUIRE(elements <= 37 / 2);
    } catch (const InputError& error) {
      REQUIRE(std::string(error.what()).starts_with(file.string()));
      ++refused;
    }
  }
  CHECK(refused > 0);
  CHECK(refused < rounds);
}

}  // namespace
}  // namespace millrace::testing
