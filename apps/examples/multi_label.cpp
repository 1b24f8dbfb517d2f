// Several labels for each sample, from two inputs: a picture of the sky, and two sensors. It makes
// up its own weather; the files of `predict` have lines of "cloud temperature wind", from -1 to 1.

#include <fstream>

#include <millrace/millrace.hpp>

namespace mr = millrace;

struct Weather {
  float cloud, temperature, wind;
};

struct Days final : mr::Dataset {
  explicit Days(const std::string& path) {
    mr::Random random(1);
    const auto draw = [&] { return static_cast<float>(random.uniform(-1, 1)); };
    while (path.empty() && all.size() < 4000) all.push_back({draw(), draw(), draw()});
    std::ifstream file(path);
    for (Weather day{}; file.is_open() && !(file >> std::ws).eof(); all.push_back(day)) {
      if (!(file >> day.cloud >> day.temperature >> day.wind))
        throw mr::InputError(path + " needs three numbers on each line");
    }
  }
  std::int64_t size() const override { return std::ssize(all); }
  mr::Record get(std::int64_t i) const override { return {std::as_bytes(std::span(&all[i], 1))}; }
  std::vector<Weather> all;
};

struct Observation {
  std::array<std::uint8_t, 8 * 8> sky;
  std::array<float, 2> sensors;
  std::array<bool, 4> labels;
};

// Only the picture shows the clouds, so rain and snow take both inputs.
Observation observe(const mr::Record& record) {
  const auto [cloud, temperature, wind] = *reinterpret_cast<const Weather*>(record.bytes.data());
  Observation seen{.sensors = {temperature, wind},
                   .labels = {cloud > 0, wind > 0.5, cloud > 0 && temperature > 0,
                              cloud > 0 && temperature <= 0}};
  for (int i = 0; i < 64; ++i) seen.sky.at(i) = (i * 37) % 64 < 32 * (1 + cloud) ? 230 : 60;
  return seen;
}

void pack_sample(const Observation& seen, mr::BatchRow& inputs, mr::BatchRow& targets) {
  inputs.set("sky", seen.sky);
  inputs.set("sensors", seen.sensors);
  targets.set("weather", seen.labels);
}

mr::Model two_inputs() {
  mr::Model model;
  const mr::Convolution look(model.parameters, "look", 1, 8, {.window = {.size = 3}});
  const mr::Linear mix(model.parameters, "mix", 8 + 2, 32, {.activation = mr::Activation::relu});
  const mr::Linear head(model.parameters, "head", 32, 4);
  model.forward = [=](mr::Tape& tape, const mr::NamedValues& inputs) {
    const mr::Value sky = relu(tape, look(tape, normalize(tape, inputs["sky"], 1.0F / 128, -1)));
    const mr::Value sensors = normalize(tape, inputs["sensors"]);
    return head(tape, mix(tape, concatenate(tape, {global_average_pool(tape, sky), sensors})));
  };
  return model;
}

mr::Flow<mr::Step> wire(mr::Graph& graph, const mr::Run& run) {
  const mr::BatchShape shape =
      run.sized({.inputs = {{"sky", {8, 8, 1}, mr::DType::u8}, {"sensors", {2}}},
                 .targets = {{"weather", {4}, mr::DType::u8}}});
  const auto batches = graph.source("sample", run.sampler(64))
                           .then("read", mr::Reader{run.datasets()})
                           .then("decode", observe, mr::parallel)
                           .then("batch", mr::Batcher<Observation>(run.devices(), shape));
  return run.data_parallel(batches, shape,
                           {.model = two_inputs(), .loss = mr::BinaryCrossEntropy{}});
}

int main(int count, char** words) {
  mr::App app{.name = "weather", .wire = wire};
  app.recipes = {
      {.val_split = 0.1, .epochs = 8, .batch_size = 50, .optimizer = "adam", .lr = 0.01}};
  app.data.open = [](const mr::TrainOptions& options, const mr::ModelDescription&) -> mr::Data {
    return {.train = std::make_shared<Days>(options.data),
            .classes = {"cloudy", "windy", "rain", "snow"},
            .has_record_labels = false};
  };
  return mr::main(count, words, {app});
}
