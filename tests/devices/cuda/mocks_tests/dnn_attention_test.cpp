#include "mocks_tests/dnn_attention.hpp"

#include <map>

#include <cuda_fp16.h>

namespace millrace::testing {
namespace {

using Doubles = std::vector<double>;
using Halves = std::vector<__half>;

constexpr unsigned any_order = 1U << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
constexpr int places = 5;
constexpr int width = 16;  // two heads of 8
constexpr int outputs = 2 * places * width;

/// Values that f16 holds exactly.
Doubles ripple(int count, int step) {
  Doubles values(count);
  for (int i = 0; i < count; ++i) values[i] = ((i * i * step % 37) - 18) / 16.0;
  return values;
}

/// By the definition. `factors` is [samples, heads, queries, keys].
Doubles attend(const Doubles& projections, const Doubles& factors) {
  Doubles result(outputs);
  for (int row = 0; row < 4 * places; ++row) {
    const int sample = row / (2 * places);
    const int head = row / places % 2;
    const int query = row % places;
    const auto at = [&](int part, int place) {
      return &projections[(((((sample * places) + place) * 3) + part) * width) + (head * 8)];
    };
    Doubles powers(query + 1);
    double sum = 0;
    for (int key = 0; key <= query; ++key) {
      for (int i = 0; i < 8; ++i) powers[key] += at(0, query)[i] * at(1, key)[i] / 4;
      sum += powers[key] = std::exp(powers[key]);
    }
    for (int key = 0; key <= query; ++key) {
      for (int i = 0; i < 8; ++i) {
        result[(((sample * places) + query) * width) + (head * 8) + i] +=
            powers[key] / sum * factors[(row * places) + key] * at(2, key)[i];
      }
    }
  }
  return result;
}

struct Attending : AttentionGraph {
  __half* halves(const Doubles& numbers) const {
    return upload(stream, Halves(numbers.begin(), numbers.end()));
  }

  void start(const Descriptors& graph, unsigned notes = tensor_core) {
    choose(graph, notes);
    float scalars[] = {0.25F, -INFINITY, static_cast<float>(keep), static_cast<float>(1 / keep)};
    const std::map<std::int64_t, void*> all{{queries, input},
                                            {keys, input + width},
                                            {values, input + width + width},
                                            {output, result},
                                            {log_sums, sums},
                                            {output_gradient, halves(slopes)},
                                            {query_gradient, gradient},
                                            {key_gradient, gradient + width},
                                            {value_gradient, gradient + width + width},
                                            {dots, on_device(20)},
                                            {gathered, on_device(outputs)},
                                            {seed, seeds},
                                            {offset, seeds + 2},
                                            {scale, scalars},
                                            {minus_infinity, scalars + 1},
                                            {kept, scalars + 2},
                                            {restore, scalars + 3}};
    std::vector<void*> pointers;
    pointers.reserve(used.size());
    for (const std::int64_t id : used) pointers.push_back(all.at(id));
    expect(execute(Integers(used.begin(), used.end()), pointers) == CUDNN_STATUS_SUCCESS);
  }

  /// Within a few roundings to f16 of values below 4.
  bool is_near(const __half* memory, const Doubles& expected) const {
    return std::ranges::equal(download(stream, memory, expected.size()), expected,
                              [](float a, double b) { return std::abs(a - b) < 4e-3; });
  }

  bool attends() {
    start(forward());
    return is_near(result, attend(projections, factors));
  }

  /// Against central differences.
  bool differentiates(bool gathers) {
    start(forward());
    start(backward(gathers), gathers ? tensor_core | any_order : tensor_core);
    Doubles expected(projections.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      for (const double step : {1e-5, -1e-5}) {
        Doubles moved = projections;
        moved[i] += step;
        const Doubles changed = attend(moved, factors);
        for (int j = 0; j < outputs; ++j) expected[i] += changed[j] * slopes[j] / (2 * step);
      }
    }
    return is_near(gradient, expected);
  }

  /// With each value a unit vector, an output is 0 exactly where a key was dropped.
  Doubles find_factors() {
    Doubles units(projections.size());
    for (int row = 0; row < 2 * places; ++row) {
      for (const int head : {0, 8}) units[(((row * 3) + 2) * width) + head + (row % places)] = 1;
    }
    __half* real = std::exchange(input, halves(units));
    start(forward());
    input = real;
    const Halves seen = download(stream, result, outputs);
    Doubles found;
    for (const int start : {0, 8, places * width, (places * width) + 8}) {
      for (int i = 0; i < places * places; ++i) {
        const float chance = seen[start + (i / places * width) + (i % places)];
        found.push_back(chance > 0 ? 1 / keep : 0);
      }
    }
    return found;
  }

  Doubles projections = ripple(3 * outputs, 7), slopes = ripple(outputs, 11);
  Doubles factors = Doubles(100, 1.0);
  __half* input = halves(projections);
  __half* result = on_device<__half>(outputs);
  __half* gradient = on_device<__half>(projections.size());
  float* sums = on_device(20);
  std::int64_t* seeds = upload<std::int64_t>(stream, {1, 0, 0});
};

using Alteration = void (*)(Attending&);

std::function<void()> with(Alteration body) {
  return [=] {
    Attending attention;
    body(attention);
  };
}

}  // namespace

TEST_CASE("Spelled-out attention and both of its gradients follow the definition") {
  check_no_breach(with([](Attending& a) {
    expect(a.attends());
    expect(a.differentiates(false));
    expect(mocks::counters().varying_executions == 0);
    expect(a.differentiates(true));
    expect(mocks::counters().varying_executions == 1);
  }));
}

TEST_CASE("Attention's dropout follows every bit of the seed and the offset, in both passes") {
  check_no_breach(with([](Attending& a) {
    a.keep = 0.75;
    a.factors = a.find_factors();
    // 45 of the 60 keys that are not masked, give or take three deviations.
    expect(std::abs(std::ranges::count(a.factors, 1 / a.keep) - 45) <= 10);
    expect(a.attends());
    expect(a.differentiates(false));
    for (const Integers& other : {Integers{1 + (1L << 60), 0, 0}, Integers{1, 0, 4}}) {
      a.seeds = upload(a.stream, other);
      expect(a.find_factors() != a.factors);
    }
  }));
}

TEST_CASE("A wrong mask or transpose plans, and gives a wrong result") {
  check_no_breach(with([](Attending& a) {
    a.swaps_strides = false;
    expect(!a.differentiates(false));
    a.row_axis = 1;
    expect(!a.attends());
    a.row_axis = 2;
    a.comparison = CUDNN_POINTWISE_CMP_LE;
    expect(!a.attends());
  }));
}

TEST_CASE("Attention has engines only where cuDNN has") {
  const auto check = [](bool forward, bool backward, Alteration change) {
    check_no_breach([=] {
      Attending a;
      change(a);
      for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
        expect(a.configurations(a.forward(), mode).empty() != forward);
        expect(a.configurations(a.backward(false), mode).empty() != backward);
        expect(a.configurations(a.backward(true), mode).empty() != backward);
      }
    });
  };
  check(true, true, [](Attending& a) { a.head_size = 256; });
  check(true, true, [](Attending& a) { a.key_heads = 1; });
  check(true, false, [](Attending& a) {
    a.key_heads = 1;
    a.group_reduction = CUDNN_REDUCE_TENSOR_MAX;
  });
  check(true, false, [](Attending& a) { a.head_size = 264; });
  check(false, false, [](Attending& a) { a.head_size = 12; });
  check(true, false, [](Attending& a) { a.type = CUDNN_DATA_FLOAT; });
  check(true, false, [](Attending& a) { a.length = 1; });
  check(false, false, [](Attending& a) { a.alignment = 8; });
  check(false, false,
        [](Attending&) { mocks::configure({.engines = mocks::Engines::convolutions}); });
  check_no_breach(with([](Attending& a) {
    a.forward();
    a.apply(CUDNN_POINTWISE_EXP, {a.statistics(a.log_sums)}, a.statistics(a.dots));
    expect(a.configurations(a.operations).empty());
  }));
}

TEST_CASE("Attention's operations and memory are checked") {
  const auto check = [](const char* rule, Alteration body) { check_breach(rule, with(body)); };
  check("do not fit together",
        [](Attending& a) { a.matmul(a.features(a.queries), a.features(a.keys), a.square()); });
  check("do not fit together", [](Attending& a) {
    a.key_heads = 3;
    a.forward();
  });
  check("a boolean for each", [](Attending& a) {
    a.apply(CUDNN_POINTWISE_BINARY_SELECT, {a.square(), a.square(), a.square()});
  });
  check("its input's axes", [](Attending& a) {
    a.row_axis = 4;
    a.forward();
  });
  check("one int64 each", [](Attending& a) {
    a.seed_type = CUDNN_DATA_FLOAT;
    a.random();
  });
  check("from 0 to 1", [](Attending& a) {
    a.keep = 2;
    a.random();
  });
  check("overlaps another operand", [](Attending& a) {
    a.gradient = a.input;
    a.start(a.backward(false));
  });
  check("without an event", [](Attending& a) {
    a.keep = 0.5;
    cudaStream_t other = new_stream();
    a.start(a.forward());
    cudaMemsetAsync(a.seeds, 0, 8, other);
    cudaDeviceSynchronize();
  });
}

}  // namespace millrace::testing
