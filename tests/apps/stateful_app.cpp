// An app of a user's whose own stage has a state, and whose model has two outputs.

#include <cstring>

#include <millrace/base/environment.hpp>
#include <millrace/millrace.hpp>

namespace mr = millrace;

struct Settings {
  double gain = 1;
  std::optional<std::string> note;
  bool is_loud = false;
  double seconds = 0;
};

struct Pair {
  float x = 0;
};

void pack_sample(const Pair& pair, const mr::TensorView& input, const mr::TensorView& target) {
  *input.as<float>() = pair.x;
  target.as<float>()[0] = 2 * pair.x;
  target.as<float>()[1] = -pair.x;
}

struct Numbers final : mr::Dataset {
  std::int64_t size() const override { return 64; }
  mr::Record get(std::int64_t index) const override {
    const auto x = std::make_shared<float>(static_cast<float>(index) / 64);
    return {.bytes = std::as_bytes(std::span(x.get(), 1)), .owner = x};
  }
};

/// Moves each training sample by how many samples it has seen before, evaluated ones too.
struct Drift {
  std::int64_t seen = 0;

  mr::Samples<Pair> operator()(mr::Samples<Pair> chunk) {
    for (Pair& pair : chunk.samples) {
      const auto shift = static_cast<float>(seen++ % 7) / 100;
      if (chunk.header.share.ticket.phase == mr::Phase::train) pair.x += shift;
    }
    return chunk;
  }
  std::string save() const { return std::to_string(seen); }
  void restore(const std::string& state) { seen = std::stoll(state); }
};

mr::Flow<mr::Step> wire(mr::Graph& graph, const mr::Run& run) {
  const auto decode = [](const mr::Record& record) {
    Pair pair;
    std::memcpy(&pair.x, record.bytes.data(), sizeof pair.x);
    return pair;
  };
  const mr::BatchShape shape = run.sized({{1}, mr::DType::f32, {2}, mr::DType::f32});
  const auto batches = graph.source("sample", run.sampler())
                           .then("read", mr::Reader{run.datasets()})
                           .then("decode", decode, mr::parallel)
                           .then("drift", Drift{})
                           .then("batch", mr::Batcher<Pair>(run.devices(), shape));
  const auto gain = static_cast<float>(run.options().own<Settings>().gain);
  return run.data_parallel(
      batches, shape, {mr::mlp({.widths = {1, 2}, .input_scale = gain}), mr::MeanSquaredError{}});
}

int main(int count, char** words) {
  mr::App app{.name = "pairs", .wire = wire};
  app.recipes = {
      {.val_split = 16, .epochs = 200, .batch_size = 16, .eval_batch_size = 1, .lr = 0.1}};
  app.options = [](mr::TrainOptions& options) -> mr::Options {
    static Settings global;
    auto& own = mr::is_switched_on("BINDS_GLOBAL") ? global : options.own<Settings>();
    return {{&own.gain, "--gain", "X", "Of the input"},
            {&own.note, "--note", "FILE", "Not read", {.is_path = true}},
            {&own.is_loud, "--loud", "", "Not read", {.effect = mr::Effect::none}},
            {&own.seconds, "--seconds", "X", "As an option of profile"}};
  };
  app.data.open = [](const mr::TrainOptions&, const mr::ModelDescription&) -> mr::Data {
    mr::Data data{.train = std::make_shared<Numbers>()};
    // A table's model has these keys too, with other types.
    data.model.set("features", 1);
    data.model.set("target/unit", "metres");
    return data;
  };
  return mr::main(count, words, {app});
}
