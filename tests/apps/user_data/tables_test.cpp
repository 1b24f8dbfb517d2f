#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>

#include <millrace/devices/random.hpp>
#include <millrace/models/model_state.hpp>

#include "apps/program.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Tables {
  Program millrace;

  double loss(const std::string& from = "run") const {
    return millrace("eval regression --devices cpu --json --from " + from).json()["loss"];
  }

  std::vector<double> predictions(const std::string& rows, const std::string& from = "run") const {
    write_text(millrace / "new.csv", rows);
    std::vector<double> values;
    for (const Json& one :
         millrace("predict regression --devices cpu --json new.csv --from " + from).json()) {
      values.push_back(one["value"]);
    }
    return values;
  }

  /// The price is 2000 for a unit of area, 100 for each day of March, and 20,000 in the south.
  void write_homes() const {
    std::string rows = "Id,sold,district,area,Sale Price\n";
    for (int i = 1; i <= 30; ++i) {
      const int area = 40 + (i * 37 % 150);
      const bool is_south = i % 3 == 0;
      rows += fmt::format("{},2024-03-{:02},{},{},{}\n", i, i, is_south ? "south" : "north", area,
                          (2000 * area) + (100 * i) + (is_south ? 20'000 : 0));
    }
    write_text(millrace / "homes.csv", rows + "31,2024-03-31,north,50,\n");
  }

  /// Least squares leaves a mean squared error of 64 / 65: the rows come in pairs that miss a plane
  /// by 1 and -1, and a last one that lies on it.
  void write_pairs(double offset) const {
    std::string rows = "time,near,b,y\n";
    Random random(3);
    for (int i = 0; i <= 32; ++i) {
      const auto time = static_cast<double>(random.below(1000));
      const double gap = 0.01 * random.normal();
      const double b = random.normal();
      for (const double miss : i < 32 ? std::vector{1.0, -1.0} : std::vector{0.0}) {
        rows += fmt::format("{},{},{},{}\n", 1.7e9 + time, time + gap, b * 1e-6,
                            offset + (0.1 * time) + (1000 * gap) + (5 * b) + miss);
      }
    }
    write_text(millrace / "pairs.csv", rows);
  }
};

TEST_CASE_METHOD(Tables, "a table of text and dates trains, and its export predicts") {
  write_homes();
  const Json read = millrace.train("regression -d homes.csv --target sale_price", "run")["dataset"];
  CHECK(read["target"] == "Sale Price");
  CHECK(read["features"] == Json::array({"sold", "district", "area"}));
  CHECK(read["left_out"].at(0)["what"] == "column 'Id'");
  CHECK(read["left_out"].at(1)["why"] == "the target 'Sale Price' is missing on line 32");
  REQUIRE(millrace("export --from run --to model.safetensors").status == 0);
  for (const char* from : {"run", "model.safetensors"}) {
    CHECK_CLOSE(predictions("area,district,sold,Id\n100,south,2 Mar 2024,9001\n"
                            "50,north,2024-04-01,9002\n50,west,2024-04-01,9003\n",
                            from),
                std::vector{220'200.0, 103'200.0, 103'200 + (20'000.0 / 3)}, {.relative = 1e-5});
  }
  CHECK_THAT(millrace("predict regression --from run new.csv").err, ContainsSubstring("'west'"));
}

TEST_CASE_METHOD(Tables, "a model keeps its percent sign and its form of dates") {
  write_text(millrace / "rates.csv",
             "month,rate,y\nJan-15,1%,1\nFeb-15,5%,36\nMar-15,2%,61\nApr-15,9%,99\n");
  millrace.train("regression -d rates.csv", "run");
  CHECK_CLOSE(predictions("month,rate\nJan-16,10%\n"), std::vector{375.0}, {.relative = 1e-4});
  write_text(millrace / "new.csv", "month,rate\nJan-16,10\n");
  const auto bare = millrace("predict regression --from run new.csv");
  CHECK(bare.status != 0);
  CHECK_THAT(bare.err, ContainsSubstring("'10' is not a number in '%'"));
}

TEST_CASE_METHOD(Tables, "a table reaches least squares for every seed, offset and batch") {
  write_pairs(GENERATE(0.0, 1.7e12));
  const std::string options =
      GENERATE("", " --seed 1 --devices cpu:3", " --seed 2 -b 64", " --optimizer adam");
  millrace.train("regression -d pairs.csv" + options, "run");
  CHECK(loss() > 0.999 * 64 / 65);
  CHECK(loss() < 1.02 * 64 / 65);
}

TEST_CASE_METHOD(Tables, "the options that are given replace a table's schedule") {
  write_pairs(0);
  CHECK(millrace.train("regression -d pairs.csv", "usual")["steps"] == 10);
  CHECK(millrace.train("regression -d pairs.csv -e 1000 -b 64 --lr 0.001", "run")["steps"] == 2000);
  CHECK_THAT(millrace.text_of("run/config.toml"), ContainsSubstring("lr = 0.001\n"));
}

TEST_CASE_METHOD(Tables, "a table's run resumes on the same cells only, and starts another") {
  write_homes();
  millrace.train("regression -d homes.csv --ignore sold --val-split 5 -e 1", "run");
  CHECK(millrace.train("regression -e 2", "run")["val"]["samples"] == 5);
  CHECK_THAT(millrace("train regression --out run --ignore area").err,
             ContainsSubstring("model's features"));

  std::string rows = "district,area,Sale Price\n";
  for (int i = 0; i < 30; ++i)
    rows += fmt::format("{},{},{}\n", i % 2 == 0 ? "north" : "south", 900 - (20 * i), 1000 * i);
  write_text(millrace / "homes.csv", rows);
  CHECK_THAT(millrace("train regression --out run").err,
             ContainsSubstring("homes.csv has changed"));
  millrace.train("regression -d homes.csv --init run", "tuned");
  CHECK(loss("tuned") < 100);
}

TEST_CASE_METHOD(Tables, "a run of version 1 keeps its scaling and its rows") {
  // The built-in rows give a checkpoint of the same kind, with ten features.
  std::string rows = "2010,2011,2012,2013,2014,2015,2016,2017,2018,2019,2020\n";
  for (int i = 0; i < 4; ++i) rows += "0,0,0,0,0,0,0,0,0,0,0\n";
  write_text(millrace / "years.csv", rows);
  millrace.check_refused("train regression -d years.csv", "--header");

  millrace.train("regression -e 1", "run");
  const auto file = std::filesystem::directory_iterator(millrace / "run/checkpoints")->path();
  ModelState state = read_checkpoint(file);
  Json about = Json::parse(state.notes.at("about"));
  about.erase("reading");
  about["data"] = (millrace / "years.csv").string();
  about["model"]["input"] = {{"centers", std::vector(10, 0.0)}, {"scales", std::vector(10, 1e30)}};
  state.notes["about"] = about.dump();
  const double bias = state.weights.at("fc1.bias").as<float>()[0];
  write_checkpoint(file, state);

  const double expected = ((4 * bias * bias) + ((2020 - bias) * (2020 - bias))) / 5;
  CHECK_CLOSE(std::vector{loss()}, std::vector{expected}, {.relative = 1e-5});
}

}  // namespace
}  // namespace millrace::testing
