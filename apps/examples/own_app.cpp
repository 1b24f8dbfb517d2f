// A whole app, with every command. It tells which ring a point lies on, from lines of "x y ring".

#include <fstream>
#include <sstream>

#include <millrace/millrace.hpp>

namespace mr = millrace;

struct Settings {
  std::int64_t units = 64;
};

struct Points final : mr::Dataset {
  explicit Points(const std::string& path) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      std::istringstream cells(line);
      auto& [x, y] = places.emplace_back();
      if (!(cells >> x >> y)) throw mr::InputError(path + ": '" + line + "' is not a point");
      cells >> rings.emplace_back(-1);  // `predict` needs no ring
    }
  }
  std::int64_t size() const override { return std::ssize(places); }
  mr::Record get(std::int64_t i) const override {
    return {.bytes = std::as_bytes(std::span(places[i])), .label = rings[i]};
  }
  std::vector<std::array<float, 2>> places;
  std::vector<std::int32_t> rings;
};

mr::Flow<mr::Step> wire(mr::Graph& graph, const mr::Run& run) {
  const mr::BatchShape shape = run.sized({.input = {2}, .input_type = mr::DType::f32});
  const auto batches = graph.source("sample", run.sampler(256))
                           .then("read", mr::Reader{run.datasets()})
                           .then("batch", mr::Batcher<mr::Record>(run.devices(), shape));
  mr::Model model;
  const std::int64_t units = run.options().own<Settings>().units;
  const mr::Linear hidden(model.parameters, "fc1", 2, units, {.activation = mr::Activation::relu});
  const mr::Linear head(model.parameters, "fc2", units, 3);
  model.forward = [=](mr::Tape& tape, const mr::Value& points) {
    return head(tape, hidden(tape, normalize(tape, points)));
  };
  return run.data_parallel(batches, shape, {.model = model, .loss = mr::CrossEntropy{}});
}

int main(int count, char** words) {
  mr::App app{.name = "rings", .example = "--data points.txt --units 128", .wire = wire};
  app.recipes = {{.val_split = 0.1, .epochs = 5, .optimizer = "adam", .lr = 0.02}};
  app.options = [](mr::TrainOptions& options) -> mr::Options {
    return {{&options.own<Settings>().units, "--units", "N", "The hidden width", {.least = 1}}};
  };
  app.data.open = [](const mr::TrainOptions& options, const mr::ModelDescription&) -> mr::Data {
    return {.train = std::make_shared<Points>(options.data), .classes = {"in", "middle", "out"}};
  };
  return mr::main(count, words, {app});
}
