// A plug-in that makes the change which the variable CHANGE names.

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include <millrace/millrace.hpp>

namespace mr = millrace;

namespace {

/// x / (1 + |x|), from an op of its own.
mr::Value softsign(mr::Tape& tape, const mr::Value& input) {
  const mr::Tensor in = input.tensor;
  const mr::Tensor out = tape.take(in.shape, in.type);
  tape.stream().run(mr::ops::Custom{"softsign", [x = in.span<float>(), y = out.as<float>()] {
                                      for (std::size_t i = 0; i < x.size(); ++i)
                                        y[i] = x[i] / (1 + std::abs(x[i]));
                                    }});
  return tape.record(out, {input}, {}, [input](mr::Tape& back, const mr::Tensor& gradient) {
    const mr::Tensor result = back.take(gradient.shape, gradient.type);
    back.stream().run(mr::ops::Custom{
        "softsign gradient",
        [x = input.tensor.span<float>(), dy = gradient.as<float>(), dx = result.as<float>()] {
          for (std::size_t i = 0; i < x.size(); ++i)
            dx[i] = dy[i] / std::pow(1 + std::abs(x[i]), 2);
        }});
    back.add_gradient(input, result);
  });
}

void use_own_model(mr::Training& training, const mr::BatchShape& shape, std::int64_t classes) {
  mr::Model model;
  const mr::Linear mine(model.parameters, "mine", shape.input.elements(), 24);
  const mr::Linear head(model.parameters, "head", 24, classes);
  model.forward = [=](mr::Tape& tape, const mr::Value& images) {
    return head(tape,
                softsign(tape, mine(tape, flatten(tape, normalize(tape, images, 1.0F / 255)))));
  };
  training.model = model;
  training.loss = [](mr::Tape& tape, const mr::LossTensors& tensors) {
    mr::CrossEntropy{0.01F}(tape, tensors);
  };
  training.metrics.push_back({"zeros", [](const mr::ScoredRow& row, std::span<double> sums) {
                                sums[0] += row.label == 0 ? 1 : 0;
                              }});
  training.schedule = [](double rate, const mr::Progress& at) { return at.step < 3 ? 0.5 : rate; };
  const auto by_sign = [](mr::Stream& stream, const mr::ops::UpdateTarget& target,
                          std::span<const mr::TensorView> /*slots*/) {
    stream.run(mr::ops::Custom{
        "sign", [target] {
          const auto& state = *target.state.as<mr::ops::UpdateState>();
          for (std::int64_t i = 0; state.skip == 0 && i < target.weights.elements(); ++i) {
            const float gradient = target.gradients.as<float>()[i];
            if (gradient != 0)
              target.weights.as<float>()[i] -= std::copysign(state.learning_rate / 100, gradient);
          }
        }});
  };
  training.optimizer = {.name = "sign", .lr = 0.25, .update = by_sign};
}

class FirstHalf final : public mr::Dataset {
 public:
  explicit FirstHalf(mr::DatasetPtr all) : all_(std::move(all)) {}

  std::int64_t size() const override { return all_->size() / 2; }
  mr::Record get(std::int64_t index) const override { return all_->get(index); }

 private:
  mr::DatasetPtr all_;
};

/// Dark and bright squares that lie in no file.
class Squares final : public mr::Dataset {
 public:
  std::int64_t size() const override { return 16; }
  mr::Record get(std::int64_t index) const override {
    const auto pixels =
        std::make_shared<std::vector<std::byte>>(40 * 40, std::byte(index % 2 * 200));
    return {*pixels, pixels, static_cast<std::int32_t>(index % 2), 40, 40, 1};
  }
};

struct CountedSteps : mr::OptimizerStep {
  using OptimizerStep::OptimizerStep;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): a stage is called by its type.
  void operator()(std::vector<mr::Bucket> buckets, const mr::Async<mr::Issued>& out) {
    if (buckets[0].is_last && buckets[0].ticket.phase == mr::Phase::train) ++steps;
    OptimizerStep::operator()(std::move(buckets), out);
  }
  void finish() const { std::ofstream("counted.txt", std::ios::app) << steps << '\n'; }

  int steps = 0;
};

/// Trains as usual, and then zeroes the last layer's bias.
void update_without_bias(const mr::ReplicaUpdate& update) {
  update.run_optimizer();
  update.stream->run(mr::ops::Zero{update.parameters.back().weights});
}

void change_graph(const std::string& change, mr::Graph& graph, const mr::Replicas& replicas) {
  if (change == "stages") graph.replace("optimizer_step", CountedSteps(replicas));
  if (change == "update") {
    graph.replace("optimizer_step", mr::OptimizerStep(replicas, update_without_bias));
  }
  if (change == "invert") {
    graph.insert_after("decode", "invert", [](mr::Image image) {
      for (auto& value : image.pixels) value = 255 - value;
      return image;
    });
  }
  if (change == "misfit") graph.replace("decode", [](const mr::Record&) { return mr::Row{}; });
  if (change == "loose")
    (void)graph.output_of<mr::Step>("readback").then("loose", [](const mr::Step&) { return 1; });
  if (change == "throws") {
    graph.tap("sample", "picky", [](const std::int64_t& index) {
      if (index == 77) throw std::runtime_error("not this one");
    });
  }
}

}  // namespace

MILLRACE_PLUGIN(app) {
  const std::string change = std::getenv("CHANGE");
  app.graph = [change](mr::Graph& graph, const mr::Replicas& replicas) {
    change_graph(change, graph, replicas);
  };
  if (change == "model") {
    app.training = use_own_model;
    app.dataset = [](mr::DatasetPtr all, mr::Split) {
      return std::make_shared<FirstHalf>(std::move(all));
    };
  }
  if (change == "images") {
    app.open_images = [](const std::filesystem::path&, const mr::ImageDataOptions&) {
      const auto squares = std::make_shared<Squares>();
      return mr::ImageData{squares, squares, {{"dark"}, {"bright"}}, "squares"};
    };
    static std::atomic<int> transformed = 0;
    app.transforms = [](std::vector<mr::Transform>& training, std::vector<mr::Transform>&) {
      training.emplace_back([](mr::Image image, mr::Random&) {
        ++transformed;
        return image;
      });
    };
    // After the last step, a verdict that blames decoding calls the transform again to time it.
    app.sinks = [](mr::Graph& graph, const mr::TrainOptions&) {
      graph.output_of<mr::Step>("readback").sink("count", [](const mr::Step&) {
        std::ofstream("transformed.txt") << transformed;
      });
    };
  }
  if (change == "stages") {
    app.sinks = [](mr::Graph& graph, const mr::TrainOptions& options) {
      graph.replace("metrics", [file = options.out + "/mine.txt"](const mr::Step& step) {
        if (step.update) std::ofstream(file, std::ios::app) << step.ticket.position.steps << ' ';
      });
    };
  }
}
