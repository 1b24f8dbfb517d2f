// A model from the everyday ops: two branches, one of them gated, side by side. It checks the
// gradients, and then has the `mnist` app train it, on MNIST's folder if it is given one.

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

int main(int count, char** words) try {
  const mr::Tensor pixels = mr::random_tensor({4, 784});
  for (float& pixel : pixels.span<float>()) pixel *= 255;
  const mr::GradientReport report = mr::check_gradients(two_branches(), pixels);
  std::cout << to_text(report);
  if (!report.passed()) return 1;

  mr::TrainOptions options = mr::recipe("mnist");
  if (count > 1) options.data = words[1];
  options.epochs = 3;
  options.extensions.push_back(
      {.training = [](mr::Training& training, auto&, auto) { training.model = two_branches(); }});
  std::cout << "accuracy " << mr::train(options).test->metrics.at("accuracy") << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
