#include "project/layering.hpp"

#include <set>

#include <catch2/catch_test_macros.hpp>

#include "support/files.hpp"

namespace millrace::testing {
namespace {

namespace fs = std::filesystem;
using Messages = std::vector<std::string>;

Messages breaches_in(const fs::path& file, const std::string& text) {
  return layering_breaches({{file, text}});
}

}  // namespace

TEST_CASE("the source tree keeps its layering") {
  const fs::path root = SOURCE_FOLDER;
  const std::set<fs::path> suffixes = {".cpp", ".hpp", ".h", ".cu", ".cuh"};
  Sources sources;
  for (const char* folder : {"base", "pipeline", "devices", "datasets", "models", "stages",
                             "training", "apps", "python"}) {
    for (const fs::path& file : fs::recursive_directory_iterator(root / folder)) {
      if (suffixes.contains(file.extension())) {
        sources[file.lexically_relative(root)] = read_text(file);
      }
    }
  }
  REQUIRE(sources.contains("devices/tensor.hpp"));
  CHECK_FALSE(exists(root / "apps/detail"));
  for (const std::string& breach : layering_breaches(sources)) FAIL_CHECK(breach);
}

TEST_CASE("an include of a folder above or beside is a breach") {
  CHECK(breaches_in("devices/a.cpp", "\n#include <millrace/models/tape.hpp>") ==
        Messages{"devices/a.cpp:2: devices/ may not include models/tape.hpp"});
  CHECK(breaches_in("models/a/b.cpp", "# include \"../../datasets/mnist.hpp\"") ==
        Messages{"models/a/b.cpp:1: models/ may not include datasets/mnist.hpp"});
  CHECK(breaches_in("pipeline/a.cpp", "#include <millrace/devices/tensor.hpp>").size() == 1);
  CHECK(breaches_in("base/a.cpp", "#include <millrace/pipeline/graph.hpp>").size() == 1);
  CHECK(breaches_in("stages/a.cpp", "#include <millrace/training/run.hpp>").size() == 1);
  CHECK(breaches_in("training/a.cpp", "#include <millrace/apps/train.hpp>").size() == 1);
  CHECK(breaches_in("stages/a.cpp", "#include <millrace/apps/mnist.hpp>").size() == 1);
  CHECK(breaches_in("models/a.cpp", "#include <millrace/devices/tensor.hpp>").empty());
}

TEST_CASE("an app has no more than a user has") {
  CHECK(breaches_in("apps/a.cpp", "#include <millrace/training/resume/start.hpp>") ==
        Messages{
            "apps/a.cpp:1: apps/ may include only public headers, not training/resume/start.hpp"});
  CHECK(breaches_in("apps/a.cpp", "#include <millrace/apps/doctor/checks.hpp>").size() == 1);
  CHECK(breaches_in("apps/a.cpp", "detail::json_of(model);").size() == 1);
  CHECK(breaches_in("apps/a.cpp", "#include <millrace/training/app.hpp>").empty());
  CHECK(breaches_in("python/src/a.cpp", "#include <millrace/datasets/io/records.hpp>").size() == 1);
  CHECK(breaches_in("python/src/a.cpp", "#include \"outbox.hpp\"").empty());
  CHECK(breaches_in("apps/doctor.cpp", "#include <millrace/apps/doctor/checks.hpp>").empty());
}

TEST_CASE("a flag in a text of pipeline/ is a breach") {
  CHECK(breaches_in("pipeline/a.cpp", R"(cure = "raise --prefetch";)").size() == 1);
  CHECK(breaches_in("pipeline/a.cpp", "--left;").empty());
}

TEST_CASE("the flow graph outside pipeline/ is a breach") {
  CHECK(breaches_in("stages/a.cpp", "tbb::flow::graph graph;") ==
        Messages{"stages/a.cpp:1: only pipeline/ may name tbb::flow"});
  CHECK(breaches_in("apps/a.cpp", "#include <oneapi/tbb/flow_graph.h>").size() == 1);
  CHECK(breaches_in("pipeline/a.cpp", "tbb::flow::graph graph;").empty());
  CHECK(breaches_in("stages/a.cpp", "// runs on tbb::flow").empty());
}

TEST_CASE("CUDA outside devices/cuda/ is a breach") {
  CHECK(breaches_in("devices/cpu/a.cpp", "#include <cuda_runtime.h>").size() == 1);
  CHECK(breaches_in("devices/cuda/a.cpp", "#include <cuda_runtime.h>").empty());
}

TEST_CASE("a dependency in a public header is a breach, also through another header") {
  for (const std::string header : {"cuda_runtime.h", "hdf5.h", "highfive/H5File.hpp", "dnnl.hpp",
                                   "oneapi/tbb/task_arena.h", "nlohmann/json_fwd.hpp"}) {
    CHECK(breaches_in("models/a.hpp", "#include <" + header + ">") ==
          Messages{"models/a.hpp:1: a public header may not include " + header});
  }
  Sources sources = {{"models/inner/b.hpp", "#include <vector>\n#include <hdf5.h>"}};
  CHECK(layering_breaches(sources).empty());
  sources["models/a.hpp"] = "#include <millrace/models/inner/b.hpp>";
  CHECK(layering_breaches(sources) ==
        Messages{"models/inner/b.hpp:2: a public header may not include hdf5.h (through "
                 "models/a.hpp)"});
}

}  // namespace millrace::testing
