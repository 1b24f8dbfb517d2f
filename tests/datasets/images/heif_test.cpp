#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "datasets/helpers.hpp"
#include "datasets/images/pictures.hpp"

namespace millrace::testing {
namespace {
using namespace std::string_literals;

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

// libheif's LGPL build cannot encode HEIC, so the files are given as bytes.

/// 128 wide and 64 high, red on the left and blue on the right, to be turned clockwise.
const std::string turned_heic = from_hex(
    "0000001c6674797068656963000000006d696631686569636d696166000001a16d65746100000000000000216864"
    "6c720000000000000000706963740000000000000000000000000000000034696c6f630000000044400002000100"
    "00000001c50001000000000000003500020000000001fa000100000000000000240000003869696e660000000000"
    "0200000015696e66650200000000010000687663310000000015696e666502000001000200004578696600000000"
    "0e7069746d000000000001000000e069707270000000c06970636f00000078687663430103700000009000000000"
    "001ef000fcfdf8f800000f03600001001840010c01ffff03700000030090000003000003001eba0240610001002b"
    "42010103700000030090000003000003001ea010204165ba924a6b9b808683020000030032000003000210620001"
    "00074401c172b0224000000013636f6c726e636c780001000d000680000000146973706500000000000000800000"
    "0040000000107069786900000000030808080000000969726f74030000001869706d610000000000000001000105"
    "81020304850000001a69726566000000000000000e63647363000200010001000000616d646174000000312801af"
    "04f8413269dbffc987fffffcaf5dd97f9313493d1c60ceb99b0ff8b0ff91ff2ac47fffeb42aedadc65fe88aef0f0"
    "000000064578696600004d4d002a00000008000101120003000000010006000000000000");

/// The same, and the blue is transparent.
const std::string turned_avif = from_hex(
    "00000020667479706176696600000000617669666d6966316d6961664d413142000001916d657461000000000000"
    "002168646c72000000000000000070696374000000000000000000000000000000000e7069746d00000000000100"
    "00002c696c6f630000000044000002000100000001000001d70000003b000200000001000001b90000001e000000"
    "4269696e660000000000020000001a696e6665020000000001000061763031436f6c6f72000000001a696e666502"
    "0000000002000061763031416c706861000000001a69726566000000000000000e6175786c000200010001000000"
    "ce69707270000000a66970636f000000146973706500000000000000800000004000000010706978690000000003"
    "0808080000000c6176314381000c0000000013636f6c726e636c780001000d0006800000000969726f7403000000"
    "0e706978690000000001080000000c6176314381001c0000000038617578430000000075726e3a6d7065673a6d70"
    "6567423a636963703a73797374656d733a617578696c696172793a616c706861000000002069706d610000000000"
    "00000200010501028304850002050106870885000000616d64617412000a0618197ffec2a0321210c0000080b472"
    "2da2c89820af46ef1ebb6012000a0918197ffed1010d0684322c1103fbfb548041041f200000cfcc0bd86bd3c7bc"
    "509e7087979f8281962a6518574b49a4f364cc31a75162f8");

/// 64 by 64 in 10-bit grey: 0 on the left and 100 on the right.
const std::string deep_heic = from_hex(
    "0000001c6674797068656978000000006d696631686569786d6961660000014f6d65746100000000000000216864"
    "6c720000000000000000706963740000000000000000000000000000000022696c6f630000000044400001000100"
    "0000000173000100000000000000170000002369696e6600000000000100000015696e6665020000000001000068"
    "766331000000000e7069746d000000000001000000cf69707270000000b06970636f000000736876634301040800"
    "00009df8000000001ef000fcfcfafa00000f03600001001740010c01ffff0408000003009df800000300001eba02"
    "4061000100274201010408000003009df800000300001ec082041365ba924a6b9b02000003003200000300021062"
    "000100074401c172b0224000000013636f6c726e636c780001000d00068000000014697370650000000000000040"
    "000000400000000e7069786900000000010a0000001769706d610000000000000001000104810203040000001f6d"
    "646174000000132801ae0d707c2133ff9855624c4fa99da2cbf0");

/// The coding is lossy, and in other colours than RGB.
void check_colour(const Image& image, int y, int x, const std::array<int, 3>& expected) {
  CAPTURE(y, x);
  for (int channel = 0; channel < 3; ++channel) {
    CHECK(std::abs(image.pixels.at((((y * image.width) + x) * 3) + channel) - expected[channel]) <=
          3);
  }
}

TEST_CASE("HEIC and AVIF files are turned once, as their container says") {
  for (std::string file : {turned_heic, turned_avif}) {
    CAPTURE(file.substr(8, 4));
    const Image image = encoded(file).decode();
    REQUIRE(std::array{encoded(file).height(), encoded(file).width()} == std::array{128, 64});
    check_colour(image, 10, 30, {255, 0, 0});
    check_colour(image, 120, 30, {0, 0, 255});
    CHECK(same(encoded(file).decode({60, 5, 9, 7}), part_of(image, {60, 5, 9, 7})));

    // Quarter turns against the clock.
    file[file.find("irot") + 4] = 2;
    const Image upside_down = encoded(file).decode();
    REQUIRE(upside_down.width == 128);
    check_colour(upside_down, 30, 10, {0, 0, 255});
    check_colour(upside_down, 30, 120, {255, 0, 0});
  }
}

TEST_CASE("AVIF and HEIC files take a background and a pixel range") {
  const Image on_green = read_with(turned_avif, {.background = Colour{0, 255, 0}});
  check_colour(on_green, 10, 30, {255, 0, 0});
  check_colour(on_green, 120, 30, {0, 255, 0});
  check_colour(read_with(deep_heic, {}), 5, 60, {25, 25, 25});
  check_colour(read_with(deep_heic, {.range = 200}), 5, 60, {128, 128, 128});
}

TEST_CASE("a cut-off, damaged or huge HEIC or AVIF file is refused, and so is a video") {
  for (const std::string& file : {turned_heic, turned_avif}) {
    for (const std::size_t size : {std::size_t{20}, file.size() / 2, file.size() - 1}) {
      const std::string start = file.substr(0, size);
      check_refused([&] { encoded(start); }, {"picture: ", "ends early"});
    }
    const std::string blank =
        file.substr(0, file.find("mdat") + 4) + std::string(file.size(), '\0');
    check_refused([&] { encoded(blank).decode(); }, {"picture: ", "cannot be read as"});
    const std::string side = big_endian(16000, 4);
    const std::string huge = std::string(file).replace(file.find("ispe") + 8, 8, side + side);
    check_refused([&] { encoded(huge); }, {"picture: ", "100 megapixels"});
  }
  const std::string video = big_endian(20, 4) + "ftypisom\0\0\0\0mp41"s;
  check_refused([&] { encoded(video); }, {"picture: is a video"});
}

}  // namespace
}  // namespace millrace::testing
