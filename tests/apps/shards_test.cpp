// The image apps on shards, from the command line.

#include <algorithm>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <millrace/datasets/image_data.hpp>
#include <millrace/datasets/io/bytes.hpp>
#include <millrace/datasets/sample_order.hpp>

#include "apps/launcher.hpp"
#include "apps/tiny_runs.hpp"
#include "datasets/archive_writer.hpp"
#include "datasets/parquet/parquet_writer.hpp"
#include "datasets/store/minio.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

// The weights stay as they are, so a step's loss tells its batch on any number of devices.
const std::string still =
    "imagenet --width 4 --image-size 32 --eval-size 32 -b 12 --lr 0 --warmup 0 --sync-bn";

void write_archive(const std::filesystem::path& file, const Members& members) {
  const char* filter = file.extension() == ".gz"    ? "gzip"
                       : file.extension() == ".zst" ? "zstd"
                                                    : "";
  write_text(file, archive_of(members, "ustar", filter));
}

class Shards : protected TinyRuns {
 protected:
  static std::string jpeg(int number) {
    Image image = photo(number % 3, 0);
    Random random(number);
    for (std::uint8_t& value : image.pixels) value = random.below(value + 1);
    const std::vector<std::byte> bytes = encode_jpeg(image, 50);
    return std::string(detail::as_text(bytes));
  }

  /// Shards of these many images, which are numbered on from `first`, and in class number % 3.
  void write_shards(const std::string& prefix, const std::vector<int>& counts,
                    const std::string& ending = ".tar", int first = 0) const {
    for (int shard = 0; const int count : counts) {
      Members members;
      for (int number = first; number < first + count; ++number) {
        members.push_back({fmt::format("{:05}.cls", number), std::to_string(number % 3)});
        members.push_back({fmt::format("{:05}.jpg", number), jpeg(number)});
      }
      write_archive(millrace_ / fmt::format("{}-{:03}{}", prefix, shard++, ending), members);
      first += count;
    }
  }

  /// As a web server's /NAME.
  void serve(const std::string& folder) {
    for (const auto& file : std::filesystem::directory_iterator(millrace_ / folder)) {
      server_.serve("/" + file.path().filename().string(),
                    {.body = read_text(file), .headers = "ETag: \"1\"\r\n", .has_ranges = true});
    }
    millrace_.environment.emplace_back("MILLRACE_OFFLINE=0");
  }

  /// Of all that a run has written or printed, the files that have `text`.
  Words files_with(const std::string& text) const {
    Words found;
    for (const auto& file : std::filesystem::recursive_directory_iterator(millrace_ / "")) {
      if (file.path().string().find(text) != std::string::npos ||
          (file.is_regular_file() && read_text(file).find(text) != std::string::npos)) {
        found.push_back(file.path());
      }
    }
    return found;
  }

  LoopbackServer server_;
};

TEST_CASE_METHOD(Shards, "a folder, tars, Parquet and a pack of them give the same evaluation") {
  std::vector<std::string> images;
  std::vector<int> labels;
  for (int number = 0; number < 50; ++number) {
    images.push_back(jpeg(number));
    labels.push_back(number % 3);
    write_text(millrace_ / fmt::format("folder/{}/{}.jpg", number % 3, number), images.back());
  }
  write_shards("tars/part", {20, 0, 30});
  write_shards("packed/part", {45, 5}, ".tar.zst");
  write_parquet_images(millrace_ / "rows/part.parquet", images, labels, {"0", "1", "2"},
                       {.group_rows = {16}});
  write_shards("other/part", {24}, ".tar", 100);
  millrace_.train(still + " -d other --lr 0.05 -e 3", "run");
  millrace_("pack -d packed/part-{000..001}.tar.zst --size 0 --to pack.h5 --json").json();

  const auto scores = [&](const std::string& data) {
    return millrace_("eval imagenet --from run --devices cpu --json -d " + data).json();
  };
  const Json expected = scores("folder");
  REQUIRE(expected["samples"] == 50);
  for (const char* data : {"tars", "packed", "rows", "pack.h5"}) {
    CAPTURE(data);
    const Json actual = scores(data);
    CHECK(actual["per_class"] == expected["per_class"]);
    CHECK_CLOSE(std::vector<double>{actual["loss"]}, std::vector<double>{expected["loss"]},
                {.relative = 1e-6});
  }
}

TEST_CASE_METHOD(Shards, "more ranks than shards see each sample once, as one process does") {
  write_shards("few/train", {7, 0, 22}, ".tar.gz");
  const std::string run = still + " -d few --shuffle-window 10 -e 2";
  millrace_.train(run, "alone");
  Launcher(millrace_).train(4, run, "ranks");
  REQUIRE(millrace_.losses("alone").size() == 6);
  CHECK_CLOSE(millrace_.losses("ranks"), millrace_.losses("alone"), {.relative = 1e-5});
}

TEST_CASE_METHOD(Shards, "killed 20 times, a run sees the same batches and refetches its window") {
  std::vector<int> counts(120);
  for (int shard = 0; shard < 120; ++shard) counts[shard] = shard * 7 % 51;  // some are empty
  write_shards("tars/train", counts);
  serve("tars");
  const std::string run = still + " -e 1 --no-eval --save-every 2 --shuffle-window 300";
  const std::string remote = " --shard-cache 3M -d " + server_.url() + "/train-{000..119}.tar";
  millrace_("inspect imagenet --json" + remote).json();

  // Each shard is one block.
  const DatasetPtr samples = open_image_data(millrace_ / "tars").train;
  SampleOrder order(samples->size(), 0);
  order.use_window(samples, 300);
  const auto shards_begun = [&](std::int64_t steps) {
    std::set<std::string> paths;
    for (const std::int64_t index : order.at(1, 0, 12 * steps)) {
      const std::string name = samples->get(index).name;
      paths.insert(name.substr(name.rfind("/train-"), std::string("/train-000.tar").size()));
    }
    return paths;
  };
  const auto logged = [&] {
    return exists(millrace_ / "run/steps.jsonl")
               ? std::ranges::count(millrace_.text_of("run/steps.jsonl"), '\n')
               : 0;
  };

  const Launcher mpirun(millrace_);
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    const std::vector<std::int64_t> saved = saved_steps();
    const std::int64_t first = saved.empty() ? 0 : saved.back();
    const std::string start = fmt::format("train {} --out run --threads {} --max-steps {}", run,
                                          1 + (random() % 4), first + 12);
    // The ranks have a network of their own, so they read the local copy.
    const bool has_ranks = round % 4 == 3;
    const std::size_t asked = server_.requests().size();
    std::filesystem::remove_all(millrace_ / "cache/blocks");
    const pid_t process = has_ranks
                              ? mpirun.start({fmt::format("-n {} millrace {} --devices cpu -d tars",
                                                          2 + (random() % 2), start)})
                              : millrace_.start(fmt::format("{}{} --devices cpu:{}", start, remote,
                                                            1 + (random() % 3)));
    const std::int64_t wanted = first + static_cast<std::int64_t>(random() % 12);
    millrace_.wait_until(process, [&] { return logged() >= wanted; });
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    kill(process, SIGKILL);
    wait_until([&] {
      return std::ranges::count_if(ranks_of(millrace_),
                                   [](pid_t rank) { return kill(rank, SIGKILL) == 0; }) == 0;
    });
    millrace_.wait_for(process);

    // One request asks each shard's size. The checks of the data read the first with a sample.
    const Words requests = server_.requests();
    const auto is_refetched = [&](const std::string& path) {
      return path != "/train-001.tar" &&
             std::count(requests.begin() + static_cast<std::int64_t>(asked), requests.end(), path) >
                 1;
    };
    CAPTURE(round);
    CHECK(std::ranges::count_if(shards_begun(first), is_refetched) <=
          300 * std::ssize(counts) / samples->size());
  }
  REQUIRE(logged() > 50);
  millrace_.train(run + remote, "run");
  millrace_.train(run + " -d tars", "unbroken");
  CHECK_CLOSE(millrace_.losses("run"), millrace_.losses("unbroken"), {.relative = 1e-5});
}

TEST_CASE_METHOD(Shards, "a signal saves the last step while the store is stalled or busy") {
  write_shards("tars/train", std::vector(20, 6));
  serve("tars");
  const std::string data = " -d " + server_.url() + "/train-{000..019}.tar";
  const std::string run = still + " --lr 0.05 -e 2 --no-eval --shuffle-window 24" + data;
  millrace_.train(run, "unbroken");
  std::filesystem::remove_all(millrace_ / "cache/blocks");

  // The shard that is needed last, and the steps before that.
  const DatasetPtr samples = open_image_data(millrace_ / "tars").train;
  SampleOrder order(samples->size(), 0);
  order.use_window(samples, 24);
  std::set<std::int64_t> begun{0};  // the checks of the data read the first
  std::string path;
  std::int64_t steps = 0;
  for (std::int64_t place = 0; const std::int64_t index : order.at(1, 0, samples->size())) {
    if (begun.insert(index / 6).second) {
      path = fmt::format("/train-{:03}.tar", index / 6);
      steps = place / 12;
    }
    ++place;
  }
  const Reply whole{
      .body = millrace_.text_of("tars" + path), .headers = "ETag: \"1\"\r\n", .has_ranges = true};
  Reply held = whole;
  held.held = true;
  server_.serve_first(path, {whole});  // for its size
  server_.serve(
      path, GENERATE(true, false) ? held : Reply{.status = 503, .headers = "Retry-After: 500\r\n"});

  // Logs are written late, so only a checkpoint shows that the run has got there.
  const pid_t process = start(fmt::format("{} --save-every {}", run, steps));
  millrace_.wait_until(process, [&] { return !saved_steps().empty(); });
  kill(process, SIGTERM);
  const Exit exit = millrace_.wait_for(process);
  CHECK_THAT(exit.err, ContainsSubstring("without waiting for the store"));
  CHECK_THAT(exit.err, ContainsSubstring(fmt::format("Saved step {},", steps)));
  CHECK(exit.status == 75);
  CHECK(saved_steps() == std::vector{steps});
  CHECK(Json::parse(millrace_.text_of("run/summary.json"))["status"] == "interrupted");

  serve("tars");
  millrace_.train(run, "run");
  CHECK(millrace_.losses("run") == millrace_.losses("unbroken"));
}

TEST_CASE_METHOD(Shards, "a run keeps its window, which cannot change within an epoch") {
  write_shards("tars/train", std::vector(20, 6), ".tar.gz");
  const std::string run = still + " -d tars -e 2 --no-eval";
  millrace_.train(run + " --shard-cache 150K", "unbroken");
  millrace_.train(run + " --shard-cache 150K" + up_to(3), "run");
  millrace_.check_refused("train imagenet --out run --shuffle-window 7",
                          "another --shuffle-window would repeat some samples");
  millrace_.train(run + " --shard-cache 1G", "run");
  CHECK(millrace_.losses("run") == millrace_.losses("unbroken"));
  millrace_.train(run + " -e 3 --shuffle-window 7", "run");

  millrace_.check_refused("train " + run + " --shard-cache 150K --shuffle-window 100",
                          "set --shard-cache to");
  millrace_.check_refused("train " + tiny_imagenet + " --shuffle-window 7", "is for shards");
}

TEST_CASE_METHOD(Shards, "a run moves to an unpacked copy only between epochs") {
  for (const auto& [folder, ending] : {std::pair{"packed", ".tar.gz"}, {"plain", ".tar"}}) {
    write_shards(fmt::format("{}/train", folder), {240, 240}, ending);
    write_shards(fmt::format("{}/val", folder), {20, 20}, ending, 1000);
  }
  const std::string run = still + " -b 120 -e 2 --train-eval none --shuffle-window 300";
  millrace_.train(run + " -d packed" + up_to(2), "run");
  millrace_.check_refused("train imagenet --out run -d plain", "compressed or grouped otherwise");
  millrace_.train(run + " -d packed" + up_to(4), "run");
  const Exit moved = millrace_("train " + run + " -d plain --out run --devices cpu" + up_to(5));
  CHECK(moved.status == 0);
  CHECK_THAT(moved.err + moved.out, !ContainsSubstring("validation set has changed"));
}

TEST_CASE_METHOD(Shards, "validating on training shards is refused, wherever they lie") {
  const std::string ending = GENERATE(".tar", ".tar.gz");
  write_shards("tars/part", std::vector(6, 20), ending);
  const std::string run = still + " -e 1 -d tars/part-{000..003}" + ending + " --val-data ";
  millrace_.check_refused("train " + run + "./tars/part-{003..005}" + ending,
                          "20 of its 60 samples are training samples");
  millrace_.train(run + "tars/part-{004..005}" + ending, "run");
}

TEST_CASE_METHOD(Shards, "an evaluation fetches a shuffled archive by its blocks") {
  Members members;
  for (int i = 0; i < 900; ++i) {
    const int number = i * 389 % 900;
    members.push_back(
        {fmt::format("{}/{:03}.jpg", number % 3, number), jpeg(number) + std::string(8000, '\0')});
  }
  write_archive(millrace_ / "web/all.tar", members);
  serve("web");
  millrace_.train(fmt::format("{} -b 60 -e 1 --val-split 0 --train-eval all --shard-cache 3M -d "
                              "{}/all.tar",
                              still, server_.url()),
                  "run");
  // There are about 32 blocks.
  CHECK(server_.requests().size() < 300);
}

TEST_CASE_METHOD(Shards, "a window that holds few of the classes is named") {
  for (int label = 0; label < 9; ++label) {
    Members members;
    for (int i = 0; i < 12; ++i) {
      members.push_back({fmt::format("{}.cls", i), std::to_string(label)});
      members.push_back({fmt::format("{}.jpg", i), jpeg((12 * label) + i)});
    }
    write_archive(millrace_ / fmt::format("sorted/train-{}.tar", label), members);
  }
  const std::string run = "train " + still + " -d sorted --devices cpu --no-eval" + up_to(1);
  CHECK_THAT(millrace_(run + " --shuffle-window 36").err,
             ContainsSubstring("mixes only about 3 of the 9 classes"));
  CHECK_THAT(millrace_(run).err, !ContainsSubstring("mixes only"));
}

TEST_CASE_METHOD(Shards, "a run on S3 is that on a disk, and stores no key") {
  write_shards("tars/train", {30, 0, 11, 25, 18});
  write_shards("tars/val", {9}, ".tar", 100);
  const Minio minio;
  minio.put_folder(millrace_ / "tars", "tars/");
  millrace_.environment = {"MILLRACE_OFFLINE=0", "AWS_ENDPOINT_URL=" + minio.url(),
                           fmt::format("AWS_ACCESS_KEY_ID={}", Minio::key_id),
                           fmt::format("AWS_SECRET_ACCESS_KEY={}", Minio::secret)};
  const std::string run = still + " --lr 0.05 -e 2 --shuffle-window 40";
  millrace_.train(run + " -d s3://bucket/tars" + up_to(5), "run");
  const Json summary = millrace_.train("imagenet", "run");
  CHECK(summary["val"] == millrace_.train(run + " -d tars", "local")["val"]);
  CHECK(millrace_.losses("run") == millrace_.losses("local"));
  CHECK(summary["verdict"]["bandwidth_to_feed"] > 0);
  CHECK(millrace_("eval imagenet --from run --devices cpu --json").json()["loss"] ==
        summary["val"]["loss"]);
  CHECK(files_with(Minio::secret).empty());
  CHECK(files_with(Minio::key_id).empty());
}

TEST_CASE_METHOD(Shards, "what takes only a path refuses an address, and shows no secret") {
  write_shards("tars/train", {12});
  millrace_.train(still + " -d tars --no-eval" + up_to(1), "run");
  const std::string host = server_.url().substr(7);
  for (const std::string command :
       {"predict imagenet --devices cpu --from run", "inspect imagenet -d tars --classes",
        "inspect imagenet --config", "eval imagenet --from", "train gpt2 --tokenizer",
        "train mnist --out", "inspect mnist -d", "pack -d tars --to", "report", "export",
        "inspect imagenet"}) {
    const Exit exit = millrace_(fmt::format("{} http://me:hush@{}/a?s=hush", command, host));
    CAPTURE(command, exit.err);
    CHECK(exit.status == 2);
    CHECK_THAT(exit.err, ContainsSubstring(host + "/a") && !ContainsSubstring("hush"));
    CHECK_THAT(exit.err, ContainsSubstring("local path") || ContainsSubstring("not expected"));
  }
}

TEST_CASE_METHOD(Shards, "an address's password and query reach the server, and nothing else") {
  write_shards("tars/train", {30, 11});
  write_shards("tars/val", {9}, ".tar", 100);
  for (const char* name : {"train-000.tar", "train-001.tar", "val-000.tar"}) {
    server_.serve(fmt::format("/{}?token=hush", name),
                  {.body = millrace_.text_of(fmt::format("tars/{}", name)),
                   .headers = "ETag: \"1\"\r\n",
                   .has_ranges = true});
  }
  millrace_.environment = {"MILLRACE_OFFLINE=0"};
  const std::string server = "http://me:hush@" + server_.url().substr(7);
  const std::string data = " -d " + server + "/train-{000..001}.tar?token=hush";
  const std::string val = server + "/val-000.tar?token=hush";
  const auto [command, status] = GENERATE_REF(table<std::string, int>(
      {{"train " + still + " -e 1 --out run --devices cpu --val-data VAL DATA", 0},
       {"profile " + still + " --devices sim:1 --seconds 0.05 --try --json DATA", 0},
       {"inspect imagenet --json DATA", 0},
       {"pack --to pack.h5 DATA", 0},
       {"train " + still + " --val-split 1000 DATA", 2},
       {"train " + still + " --label-column none DATA", 2},
       {"train gpt2 DATA", 2},
       {"train regression DATA", 2},
       {"tokenize --to text.tokens DATA", 2},
       {"train mnist DATA", 2}}));
  std::string typed = command.substr(0, command.find(" DATA")) + data;
  if (const auto at = typed.find("VAL"); at != std::string::npos) typed.replace(at, 3, val);
  CAPTURE(typed);
  const Exit exit = millrace_(typed);
  CAPTURE(exit.err);
  CHECK(exit.status == status);
  CHECK(files_with("hush").empty());
}

TEST_CASE_METHOD(Shards, "predict takes shards, with labels or without") {
  write_shards("tars/part", {24});
  millrace_.train(still + " -d tars --lr 0.05 -e 1", "run");
  write_text(millrace_ / "0.jpg", jpeg(0));
  write_text(millrace_ / "1.jpg", jpeg(1));
  write_shards("new/part", {1, 1});
  write_archive(millrace_ / "bare.tar.gz", {{"a.jpg", jpeg(0)}, {"a.txt", ""}, {"b.jpg", jpeg(1)}});
  write_parquet_images(millrace_ / "rows.parquet", {jpeg(0), jpeg(1)}, {-1, 1}, {});
  const auto predict = [&](const std::string& files) {
    return millrace_("predict imagenet --from run --devices cpu --json " + files).json();
  };
  const auto expected = predict("0.jpg 1.jpg");
  for (const auto& [files, last] : Members{{"new", "new/part-001.tar/00001.jpg"},
                                           {"new/part-{000..001}.tar", "part-001.tar/00001.jpg"},
                                           {"bare.tar.gz", "bare.tar.gz/b.jpg"},
                                           {"rows.parquet", "rows.parquet, row 2"}}) {
    const auto found = predict(files);
    REQUIRE(found.size() == 2);
    CHECK_THAT(found[1]["file"].get<std::string>(), ContainsSubstring(last));
    for (const int i : {0, 1}) CHECK(found[i]["probabilities"] == expected[i]["probabilities"]);
  }
}

}  // namespace
}  // namespace millrace::testing
