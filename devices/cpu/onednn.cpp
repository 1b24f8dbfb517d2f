#include <map>
#include <tuple>

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include <millrace/base/error.hpp>
#include <millrace/devices/backend/warm_up.hpp>
#include <millrace/devices/cpu/denormals.hpp>
#include <millrace/devices/cpu/onednn.hpp>

namespace millrace::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

class Threadpool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Threadpool(Workers& workers) : workers_(&workers) {}

  int get_num_threads() const override { return workers_->threads(); }
  bool get_in_parallel() const override { return inside_; }
  std::uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    const bool nested = inside_;
    if (!nested) inside_ = true;
    workers_->run(count, [&](std::int64_t i) {
      const FlushDenormals flush;
      body(static_cast<int>(i), count);
    });
    if (!nested) inside_ = false;
  }

 private:
  Workers* workers_;
  bool inside_ = false;
};

Layout layout_of(const dnnl::memory::dims& extents, Tag tag) {
  return {extents, dnnl::memory::data_type::f32, tag};
}

Layout matrix(std::int64_t rows, std::int64_t columns, bool transposed = false) {
  return layout_of({rows, columns}, transposed ? Tag::ba : Tag::ab);
}

dnnl::primitive_attr attributes(bool accumulate = false) {
  dnnl::post_ops after;
  if (accumulate) after.append_sum();
  dnnl::primitive_attr result;
  result.set_post_ops(after);
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

/// Rounded up, so that what follows is aligned too.
std::int64_t floats_in(const Layout& layout) {
  return static_cast<std::int64_t>((layout.get_size() + 255) / 256 * 64);
}

/// A primitive with its arguments, which are pointed at the tensors for each call.
class Call {
 public:
  using Tensors = std::initializer_list<std::pair<int, const float*>>;

  Call() = default;
  Call(const dnnl::primitive_desc_base& choice, std::initializer_list<int> arguments)
      : primitive_(choice.get()), scratch_floats_(floats_in(choice.scratchpad_desc())) {
    const auto add = [&](int argument) {
      const Layout layout = choice.query_md(dnnl::query::exec_arg_md, argument);
      if (!layout.is_zero()) arguments_[argument] = {layout, choice.get_engine(), nullptr};
    };
    for (const int argument : arguments) add(argument);
    add(DNNL_ARG_SCRATCHPAD);
  }

  std::int64_t scratch_floats() const { return scratch_floats_; }

  /// Tensors that the primitive does not take are left out.
  void run(dnnl::stream& stream, Tensors tensors) const {
    if (backend::WarmUp::is_on()) return;
    for (const auto& [argument, data] : tensors) {
      const auto found = arguments_.find(argument);
      if (found != arguments_.end()) found->second.set_data_handle(const_cast<float*>(data));
    }
    primitive_.execute(stream, arguments_);
    stream.wait();
  }

 private:
  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  std::int64_t scratch_floats_ = 0;
};

struct Plan {
  std::string implementation;
  Call main;
  // A convolution's kernel has a layout of its own for the weights.
  Call reorder;
  std::int64_t weight_floats = 0;
};

dnnl::matmul::primitive_desc choose(const dnnl::engine& engine, const Matmul& p) {
  return {engine,
          matrix(p.rows, p.depth, p.transposed == Transposed::left),
          matrix(p.depth, p.columns, p.transposed == Transposed::right),
          p.bias != nullptr ? matrix(1, p.columns) : Layout(),
          matrix(p.rows, p.columns),
          attributes(p.accumulate)};
}

Plan build(const dnnl::engine& engine, const Matmul& p) {
  const dnnl::matmul::primitive_desc choice = choose(engine, p);
  return {choice.impl_info_str(),
          {choice, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}}};
}

/// A convolution's kernel, and the reorder between its weights and ours.
struct ConvolutionChoice {
  ConvolutionChoice(const dnnl::engine& engine, const ConvolutionJob& job) {
    const auto& [samples, in, out, down, across, groups] = job.sizes;
    const Layout input = layout_of({samples, in, down.inputs, across.inputs}, Tag::nhwc);
    const Layout output = layout_of({samples, out, down.outputs, across.outputs}, Tag::nhwc);
    const Layout ours =
        groups == 1
            ? layout_of({out, in, down.taps, across.taps}, Tag::ohwi)
            : layout_of({groups, out / groups, in / groups, down.taps, across.taps}, Tag::gohwi);
    const Layout any = layout_of(ours.get_dims(), Tag::any);
    const dnnl::memory::dims strides{down.stride, across.stride};
    const dnnl::memory::dims gaps{down.dilation - 1, across.dilation - 1};
    const dnnl::memory::dims padding{down.padding, across.padding};
    constexpr auto direct = dnnl::algorithm::convolution_direct;

    const dnnl::convolution_forward::primitive_desc forward(
        engine, dnnl::prop_kind::forward_training, direct, input, any, output, strides, gaps,
        padding, padding, attributes());
    if (job.direction == Direction::to_weight) {
      main = dnnl::convolution_backward_weights::primitive_desc(engine, direct, input, any, output,
                                                                strides, gaps, padding, padding,
                                                                forward, attributes());
      theirs = main.diff_weights_desc();
      reorder = {engine, theirs, engine, ours, attributes(job.accumulate)};
      return;
    }
    main = forward;
    if (job.direction == Direction::to_input) {
      main = dnnl::convolution_backward_data::primitive_desc(engine, direct, input, any, output,
                                                             strides, gaps, padding, padding,
                                                             forward, attributes());
    }
    theirs = main.weights_desc();
    reorder = {engine, ours, engine, theirs, attributes()};
  }

  std::int64_t work_floats() const {
    return floats_in(theirs) +
           std::max(floats_in(main.scratchpad_desc()), floats_in(reorder.scratchpad_desc()));
  }

  dnnl::primitive_desc main;
  dnnl::reorder::primitive_desc reorder;
  Layout theirs;
};

Plan build(const dnnl::engine& engine, const ConvolutionJob& job) {
  const ConvolutionChoice choice(engine, job);
  return {choice.main.impl_info_str(),
          {choice.main,
           {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_WEIGHTS,
            DNNL_ARG_DIFF_DST}},
          {choice.reorder, {DNNL_ARG_FROM, DNNL_ARG_TO}},
          floats_in(choice.theirs)};
}

std::string to_string(const Matmul& matmul) {
  return "a matmul of " + to_string(Shape{matmul.rows, matmul.depth}) + " and " +
         to_string(Shape{matmul.depth, matmul.columns});
}

std::string to_string(const ConvolutionJob& job) {
  const auto& [samples, in, out, down, across, groups] = job.sizes;
  return "a convolution of " + to_string(Shape{samples, down.inputs, across.inputs, in}) +
         " with " + to_string(Shape{out, down.taps, across.taps, in / groups});
}

}  // namespace

class OneDnn::Library {
 public:
  explicit Library(Workers& workers) : pool_(workers) {
    // A primitive divides its work when it is built, by this setting of the building thread.
    dnnl_threadpool_interop_set_max_concurrency(workers.threads());
  }

  dnnl::stream& stream() { return stream_; }
  std::int64_t plans() const { return std::ssize(matmuls_) + std::ssize(convolutions_); }

  const Plan& plan(const Matmul& p) {
    return find(matmuls_,
                {p.rows, p.columns, p.depth, p.transposed, p.bias != nullptr, p.accumulate}, p);
  }
  const Plan& plan(const ConvolutionJob& job) {
    return find(convolutions_, {job.sizes, job.direction, job.accumulate}, job);
  }

 private:
  template <class Plans, class Job>
  const Plan& find(Plans& plans, const typename Plans::key_type& key, const Job& job) {
    auto found = plans.find(key);
    if (found == plans.end()) found = plans.emplace(key, build(engine_, job)).first;
    return found->second;
  }

  Threadpool pool_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_ = dnnl::threadpool_interop::make_stream(engine_, &pool_);
  std::map<std::tuple<std::int64_t, std::int64_t, std::int64_t, Transposed, bool, bool>, Plan>
      matmuls_;
  std::map<std::tuple<Sliding, Direction, bool>, Plan> convolutions_;
};

OneDnn::OneDnn(Workers& workers, Scratch& scratch) : workers_(&workers), scratch_(&scratch) {}

OneDnn::~OneDnn() = default;

template <class Job, class Use>
auto OneDnn::with_plan(const Job& job, const Use& use) {
  try {
    if (!library_) library_ = std::make_unique<Library>(*workers_);
    const Plan& plan = library_->plan(job);
    plans_ = library_->plans();
    return use(plan);
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) {
      throw OutOfMemory("cpu: out of memory for " + to_string(job));
    }
    throw Error("oneDNN failed on " + to_string(job) + ": " + error.what());
  }
}

void OneDnn::run(const Matmul& matmul) {
  with_plan(matmul, [&](const Plan& plan) {
    plan.main.run(library_->stream(),
                  {{DNNL_ARG_SRC, matmul.left},
                   {DNNL_ARG_WEIGHTS, matmul.right},
                   {DNNL_ARG_BIAS, matmul.bias},
                   {DNNL_ARG_DST, matmul.result},
                   {DNNL_ARG_SCRATCHPAD, scratch_->take(Slot::work, plan.main.scratch_floats())}});
  });
}

std::int64_t OneDnn::work_floats(const Matmul& matmul, int threads) {
  dnnl_threadpool_interop_set_max_concurrency(threads);
  return floats_in(choose({dnnl::engine::kind::cpu, 0}, matmul).scratchpad_desc());
}

std::int64_t OneDnn::work_floats(const ConvolutionJob& job, int threads) {
  dnnl_threadpool_interop_set_max_concurrency(threads);
  return ConvolutionChoice({dnnl::engine::kind::cpu, 0}, job).work_floats();
}

void OneDnn::run(const ConvolutionJob& job) {
  with_plan(job, [&](const Plan& plan) {
    const std::int64_t most = std::max(plan.main.scratch_floats(), plan.reorder.scratch_floats());
    const float* weights = scratch_->take(Slot::work, plan.weight_floats + most);
    const float* rest = weights + plan.weight_floats;
    const auto reorder = [&](const float* from, const float* to) {
      plan.reorder.run(library_->stream(),
                       {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}, {DNNL_ARG_SCRATCHPAD, rest}});
    };
    if (job.direction != Direction::to_weight) reorder(job.weight, weights);
    plan.main.run(library_->stream(), {{DNNL_ARG_SRC, job.input},
                                       {DNNL_ARG_DIFF_SRC, job.result},
                                       {DNNL_ARG_WEIGHTS, weights},
                                       {DNNL_ARG_DIFF_WEIGHTS, weights},
                                       {DNNL_ARG_DST, job.result},
                                       {DNNL_ARG_DIFF_DST, job.output},
                                       {DNNL_ARG_SCRATCHPAD, rest}});
    if (job.direction == Direction::to_weight) reorder(weights, job.result);
  });
}

std::string OneDnn::implementation(const Matmul& matmul) {
  return with_plan(matmul, [](const Plan& plan) { return plan.implementation; });
}

std::string OneDnn::implementation(const ConvolutionJob& job) {
  return with_plan(job, [](const Plan& plan) { return plan.implementation; });
}

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
         std::to_string(version.patch);
}

}  // namespace millrace::cpu
