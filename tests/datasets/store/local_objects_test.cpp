#include <filesystem>

#include <millrace/datasets/store/shard_list.hpp>

#include "datasets/helpers.hpp"
#include "datasets/store/made_blocks.hpp"
#include "datasets/store/objects.hpp"
#include "support/files.hpp"

namespace millrace::testing {
namespace {
namespace fs = std::filesystem;
using detail::expand_list;

TEST_CASE("braces and :: expand as in a shell and in WebDataset") {
  CHECK(expand_list("t-{008..011}.tar") ==
        ObjectNames{"t-008.tar", "t-009.tar", "t-010.tar", "t-011.tar"});
  CHECK(expand_list("{9..10}") == ObjectNames{"9", "10"});
  CHECK(expand_list("{0..10}").front() == "0");
  CHECK(expand_list("{04..0..2}") == ObjectNames{"04", "02", "00"});
  CHECK(expand_list("{a,b{1..2},}-{0..1}::c") ==
        ObjectNames{"a-0", "a-1", "b1-0", "b1-1", "b2-0", "b2-1", "-0", "-1", "c"});
  for (const char* plain : {"a{b}.tar", "a{.tar", "a}{", "{1..}", "{}", "http://[::1]:9/a",
                            "https://h/a?b=c::d", "https://me:a::b@h/c"}) {
    CHECK(expand_list(plain) == ObjectNames{plain});
  }
  CHECK(expand_list("s3://a::s3://b/c::d") == ObjectNames{"s3://a", "s3://b/c", "d"});
  for (const char* huge : {"{0..18446744073709551615}", "{0..9999}{0..9999}"}) {
    check_refused([&] { expand_list(huge); }, {huge, "more than 1000000 files"});
  }
}

TEST_CASE("data is shown without its credentials") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"https://me:pw@h/t-{0..3}.tar?sig=1#x::s3://b/k#1::a@b?.tar",
       "https://h/t-{0..3}.tar::s3://b/k#1::a@b?.tar"},
      {"https://me:p/w?x@h/a.tar?sig=1", "https://h/a.tar"},
      {"https://me:p@w::x@h:81/a@2.tar", "https://h:81/a@2.tar"},
      {"http://[::1]:81/a@2.tar", "http://[::1]:81/a@2.tar"},
      {"s3://KEY:se/cr+et@bucket/a", "s3://bucket/a"},
      {"https://h?me=a@b", "https://h"}};
  for (const auto& [data, shown] : cases) CHECK(detail::data_without_credentials(data) == shown);
}

TEST_CASE("a folder stands for its wanted files, and a list for those that it names") {
  const ScratchFolder folder;
  const std::string top = folder.path().string() + '/';
  for (const char* name :
       {"b.tar", "B.tar", "a/z.tar", "notes.txt", "._b.tar", ".git/c.tar", "x{1,2}.tar"}) {
    write_text(folder / name, name);
  }
  fs::create_directory_symlink(folder.path(), folder / "a/loop");
  CHECK(listed_names(top, top) == ObjectNames{"B.tar", "a/z.tar", "b.tar", "x{1,2}.tar"});
  CHECK(listed_names(top + "{notes.txt,a}::" + top + "B.tar", top) ==
        ObjectNames{"notes.txt", "a/z.tar", "B.tar"});
  CHECK_FALSE(detail::is_shard_list(top + "x{1,2}.tar"));
  CHECK(listed_names(top + "x{1,2}.tar", top) == ObjectNames{"x{1,2}.tar"});

  check_refused([&] { list_tars(top + "{b,c}.tar"); }, {top + "c.tar"});
  check_refused([&] { list_tars("gs://me:pw@b/a.tar"); }, {"gs://b/a.tar", "s3://"});
  fs::create_symlink("nowhere", folder / "lost.tar");
  check_refused([&] { list_tars(top); }, {"lost.tar"});
}

TEST_CASE("a file is read in parts, and a change since it was listed is named") {
  const ScratchFolder folder;
  const std::string content = made_content(1, 600'000);
  write_text(folder / "a.tar", content);
  const auto used = list_tars(folder.path()).at(0);
  const auto unused = list_tars(folder.path()).at(0);
  CHECK(part_of(*used, 599'990, 10) == content.substr(599'990));
  CHECK((streamed(*used) == content));

  write_text(folder / "a.tar", content + "more");
  for (const auto& object : {used, unused}) {
    check_refused<Error>([&] { part_of(*object, 0, 1); }, {"a.tar", "changed while it was in use"});
  }
  CHECK(list_tars(folder.path()).at(0)->version() != used->version());
}

}  // namespace
}  // namespace millrace::testing
