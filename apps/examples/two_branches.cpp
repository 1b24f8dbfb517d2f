// A model from the general set: two branches, one of them gated, side by side. It checks the
// gradients, and then trains it from C++, on MNIST's folder if it is given one.

#include <iostream>

#include <millrace/millrace.hpp>

namespace mr = millrace;

mr::Model two_branches() {
  mr::Model model;
  const mr::Linear content(model.parameters, "content", 784, 64);
  const mr::Linear gate(model.parameters, "gate", 784, 64);
  const mr::Linear rows(model.parameters, "rows", 28, 16, {.activation = mr::Activation::relu});
  const mr::Linear head(model.parameters, "head", 64 + 16, 10);
  model.forward = [=](mr::Tape& tape, const mr::Value& images) {
    const mr::Value x = reshape(tape, normalize(tape, images, 1.0F / 255), {-1, 784});
    const mr::Value gated =
        multiply(tape, tanh(tape, content(tape, x)), sigmoid(tape, gate(tape, x)));
    const mr::Value by_row = mean(tape, rows(tape, reshape(tape, x, {-1, 28, 28})), 1);
    return head(tape, concatenate(tape, {gated, by_row}));
  };
  return model;
}

mr::Data open_digits(const mr::TrainOptions& options, const mr::ModelDescription& /*saved*/) {
  const auto load = [&](mr::Split split) {
    return options.data.empty() ? mr::drawn_digits(split) : mr::load_mnist(options.data, split);
  };
  mr::Data data{.train = load(mr::Split::train), .test = load(mr::Split::test)};
  data.model.set("classes", 10);
  return data;
}

mr::Flow<mr::Step> wire(mr::Graph& graph, const mr::Run& run) {
  const mr::BatchShape shape = run.sized(mr::image_batches(28, 28, 1));
  const auto batches = graph.source("sample", run.sampler(256))
                           .then("read", mr::Reader{run.datasets()})
                           .then("decode", mr::DecodePixels{28, 28})
                           .then("batch", mr::Batcher<mr::Image>(run.devices(), shape));
  return run.data_parallel(batches, shape, {two_branches()});
}

int main(int count, char** words) try {
  const mr::Tensor pixels = mr::random_tensor({4, 784});
  for (float& pixel : pixels.span<float>()) pixel *= 255;
  const mr::GradientReport report = mr::check_gradients(two_branches(), pixels);
  std::cout << to_text(report);
  if (!report.passed()) return 1;

  const mr::App app{.name = "two_branches", .data = {open_digits}, .wire = wire};
  const mr::Summary summary = mr::train(
      app,
      {.data = count > 1 ? words[1] : "", .epochs = 3, .batch_size = 100, .optimizer = "rmsprop"});
  std::cout << "accuracy " << summary.test->metrics.at("accuracy") << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
