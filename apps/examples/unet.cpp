// A U-Net that gives each pixel a class. It draws its own noisy pictures of a disc and a square;
// the files of `predict` list the numbers of the pictures to draw.

#include <cmath>
#include <fstream>
#include <numeric>

#include <millrace/millrace.hpp>

namespace mr = millrace;

constexpr int side = 24;

struct Numbers final : mr::Dataset {
  explicit Numbers(const std::string& path) : all(path.empty() ? 640 : 0) {
    std::iota(all.begin(), all.end(), 0);
    std::ifstream file(path);
    for (std::uint64_t number = 0; file >> number;) all.push_back(number);
    if (file.is_open() && !file.eof()) throw mr::InputError(path + " is not a list of numbers");
  }
  std::int64_t size() const override { return std::ssize(all); }
  mr::Record get(std::int64_t i) const override { return {std::as_bytes(std::span(&all[i], 1))}; }
  std::vector<std::uint64_t> all;
};

struct Picture {
  std::vector<float> pixels;
  std::vector<std::int32_t> mask;
};

// Both shapes are equally bright, so no pixel tells its class alone.
Picture draw(const mr::Record& record) {
  mr::Random random(*reinterpret_cast<const std::uint64_t*>(record.bytes.data()));
  const bool is_disc_left = random.uniform() < 0.5;
  const std::array heights{random.uniform(5, side - 5), random.uniform(5, side - 5)};
  Picture picture;
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) {
      const bool is_disc = (x < side / 2) == is_disc_left;
      const double across = std::abs((x % (side / 2)) - 5.5);
      const double down = std::abs(y - heights.at(is_disc ? 0 : 1));
      const bool is_inside = is_disc ? std::hypot(across, down) < 4.5 : across < 4 && down < 4;
      picture.mask.push_back(!is_inside ? 0 : is_disc ? 1 : 2);
      picture.pixels.push_back(static_cast<float>((is_inside ? 1 : 0) + (0.2 * random.normal())));
    }
  }
  return picture;
}

void pack_sample(const Picture& picture, mr::BatchRow& inputs, mr::BatchRow& targets) {
  inputs.set("image", picture.pixels);
  targets.set("mask", picture.mask);
}

mr::Model unet() {
  mr::Model model;
  const auto block = [&](const std::string& name, int in, int out) {
    const mr::Convolution convolution(model.parameters, name + ".conv", in, out,
                                      {.window = {.size = 3, .padding = 1}, .bias = false});
    const mr::BatchNorm norm(model.parameters, name + ".bn", out,
                             {.activation = mr::Activation::relu});
    return [=](mr::Tape& tape, const mr::Value& x) { return norm(tape, convolution(tape, x)); };
  };
  const std::array down{block("down1", 1, 8), block("down2", 8, 16), block("down3", 16, 32)};
  const std::array up{block("up1", 16 + 8, 8), block("up2", 32 + 16, 16)};
  const mr::Convolution head(model.parameters, "head", 8, 3);
  model.forward = [=](mr::Tape& tape, const mr::Value& images) {
    const mr::Value whole = down[0](tape, normalize(tape, images));
    const mr::Value half = down[1](tape, max_pool(tape, whole, {.size = 2, .stride = 2}));
    mr::Value x = down[2](tape, max_pool(tape, half, {.size = 2, .stride = 2}));
    x = up[1](tape, concatenate(tape, {upsample(tape, x, {.scale = 2}), half}));
    x = up[0](tape, concatenate(tape, {upsample(tape, x, {.scale = 2}), whole}));
    return head(tape, x);  // [samples, side, side, 3]
  };
  return model;
}

mr::Flow<mr::Step> wire(mr::Graph& graph, const mr::Run& run) {
  const mr::BatchShape shape = run.sized({.inputs = {{"image", {side, side, 1}}},
                                          .targets = {{"mask", {side, side}, mr::DType::i32}}});
  const auto batches = graph.source("sample", run.sampler())
                           .then("read", mr::Reader{run.datasets()})
                           .then("decode", draw, mr::parallel)
                           .then("batch", mr::Batcher<Picture>(run.devices(), shape));
  return run.data_parallel(batches, shape, {.model = unet(), .loss = mr::CrossEntropy{}});
}

int main(int count, char** words) {
  mr::App app{.name = "unet", .wire = wire};
  app.recipes = {
      {.val_split = 0.1, .epochs = 4, .batch_size = 16, .optimizer = "adam", .lr = 0.01}};
  app.data.open = [](const mr::TrainOptions& options, const mr::ModelDescription&) -> mr::Data {
    return {.train = std::make_shared<Numbers>(options.data),
            .classes = {"background", "disc", "square"},
            .has_record_labels = false};
  };
  return mr::main(count, words, {app});
}
