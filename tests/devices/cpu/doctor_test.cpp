#include <algorithm>
#include <set>
#include <typeindex>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <millrace/apps/doctor.hpp>
#include <millrace/apps/doctor/checks.hpp>
#include <millrace/base/error.hpp>

namespace millrace {
namespace {

using Catch::Matchers::ContainsSubstring;

/// A CPU replica that passes for a GPU, and spoils the last value of whatever is read from it.
class Faulty : public Device {
 public:
  explicit Faulty(std::byte stuck) : stuck_(stuck) {}

  DeviceKind kind() const override { return DeviceKind::cuda; }
  std::string name() const override { return "faulty"; }
  std::string description() const override { return ""; }
  DeviceCounters counters() const override { return inner_->counters(); }
  Stream& copy_stream() override { return inner_->copy_stream(); }
  Stream& communication_stream() override { return inner_->communication_stream(); }
  void abort(const std::string& reason) override { inner_->abort(reason); }

  /// A blocking copy asks for this stream twice, the second time behind the copy.
  Stream& compute_stream() override {
    if (staging_ && ++asked_ == 2) {
      const auto spoil = [last = staging_.span<std::byte>().last(4), stuck = stuck_] {
        std::ranges::fill(last, stuck);
      };
      inner_->compute_stream().run(ops::Custom{.cpu = spoil});
    }
    return inner_->compute_stream();
  }

 private:
  std::shared_ptr<void> allocate_bytes(std::size_t bytes) override {
    const auto tensor =
        std::make_shared<Tensor>(inner_->allocate({static_cast<std::int64_t>(bytes)}, DType::u8));
    return {tensor, tensor->data};
  }

  std::shared_ptr<void> allocate_pinned_bytes(std::size_t bytes) override {
    std::shared_ptr<void> memory = allocate_bytes(bytes);
    staging_ = {memory.get(), {static_cast<std::int64_t>(bytes)}, DType::u8};
    asked_ = 0;
    return memory;
  }

  std::shared_ptr<Device> inner_ = open_devices("cpu").front();
  std::byte stuck_;
  TensorView staging_;
  int asked_ = 0;
};

/// Notes which ops are run on a CPU replica's stream.
class OpSpy final : public Stream {
 public:
  explicit OpSpy(Stream& inner) : Stream(inner.kind()), inner_(&inner) {}

  EventPtr record(Timing timing) override { return inner_->record(timing); }
  void wait(const Event& event) override { inner_->wait(event); }

  template <class... Ops>
  std::vector<std::string> unseen(std::type_identity<ops::Reference<Ops...>> /*list*/) const {
    std::vector<std::string> names;
    for (const std::type_index op : {std::type_index(typeid(Ops))...}) {
      if (!seen_.contains(op)) names.emplace_back(op.name());
    }
    return names;
  }

 private:
  void enqueue(ops::Any any) override {
    any.visit([this](const auto& op) { seen_.emplace(typeid(op)); });
    inner_->run(any);
  }
  void enqueue_copy(const void* from, void* to, std::size_t bytes) override {
    const Shape shape{static_cast<std::int64_t>(bytes)};
    inner_->copy({const_cast<void*>(from), shape, DType::u8}, {to, shape, DType::u8});
  }
  void enqueue_all_reduce(const TensorView& values) override { inner_->all_reduce(values); }

  Stream* inner_;
  std::set<std::type_index> seen_;
};

class Spied final : public Faulty {
 public:
  Spied() : Faulty({}) {}

  Stream& compute_stream() override { return spy; }

  OpSpy spy{Faulty::compute_stream()};
};

}  // namespace

TEST_CASE("doctor tries every op but Custom") {
  const auto device = std::make_shared<Spied>();
  checkup::check_ops(*device, *open_devices("cpu").front());
  CHECK(device->spy.unseen(std::type_identity<ops::Any>{}) ==
        std::vector<std::string>{typeid(ops::Custom).name()});
}

TEST_CASE("doctor finds CPU replicas healthy, and says how little that shows") {
  const DoctorReport report = doctor("cpu:2");
  CHECK(report.healthy());
  const std::string text = to_text(report);
  CHECK_THAT(text, ContainsSubstring("148 of 148 ops and types run and give finite, repeatable"));
  CHECK_THAT(text, ContainsSubstring("4 MiB over 2 devices"));

  const auto json = nlohmann::json::parse(to_json(report));
  CHECK(json["healthy"] == true);
  CHECK(json["usable_cores"] == usable_cores());
  CHECK(json["devices"][1]["name"] == "cpu:1");
  CHECK(json["all_reduce"]["seconds"] > 0);
  for (const char* name : {"Millrace", "oneTBB", "oneDNN", "Highway"}) {
    CHECK(json["versions"].contains(name));
  }
  CHECK(json["cuda_unavailable"].is_null() == (report.versions.size() > 4));
}

TEST_CASE("doctor refuses devices that are not there") {
  CHECK_THROWS_AS(doctor("cuda:4096"), InputError);
}

TEST_CASE("doctor reports wrong values and NaN") {
  for (const std::byte stuck : {std::byte{0x55}, std::byte{0xff}}) {
    const auto faulty = std::make_shared<Faulty>(stuck);
    DoctorReport report;
    report.devices.push_back({.ops = checkup::check_ops(*faulty, *open_devices("cpu").front())});
    CHECK_FALSE(report.healthy());
    report.all_reduce = checkup::check_all_reduce({faulty});
    const std::string text = to_text(report);
    CHECK_THAT(text, ContainsSubstring("FAILED Linear in bf16: value 701 of result 0"));
    CHECK_THAT(text, ContainsSubstring("FAILED AdamUpdate in f32: value 2663 of result 0"));
    CHECK_THAT(text, ContainsSubstring("FAILED all-reduce: sum 1048575 on faulty"));
    CHECK(nlohmann::json::parse(to_json(report))["healthy"] == false);
  }
}

TEST_CASE("doctor spells out why GPUs may not sum") {
  checkup::Links links{.gpus = 2, .free_shared_memory = 1 << 30};
  CHECK(checkup::advice_on(links, false).empty());
  CHECK_THAT(checkup::advice_on(links, true).at(0),
             ContainsSubstring("NCCL_P2P_DISABLE=1") && !ContainsSubstring("this machine's"));
  links.has_iommu = true;
  CHECK_THAT(checkup::advice_on(links, true).at(0),
             ContainsSubstring("IOMMU such as this machine's"));

  links = {.gpus = 2, .without_peer_access = {{0, 1}}, .free_shared_memory = 64 << 20};
  const std::vector<std::string> advice = checkup::advice_on(links, true);
  REQUIRE(advice.size() == 2);
  CHECK_THAT(advice[0], ContainsSubstring("64 MiB free") && ContainsSubstring("--shm-size=1g"));
  CHECK_THAT(advice[1], ContainsSubstring("cuda:0 and cuda:1, have no peer access"));
  CHECK(checkup::advice_on({.gpus = 1, .free_shared_memory = 0}, true).empty());
}

TEST_CASE("doctor reports a failed device instead of waiting for it") {
  const Devices devices = open_devices("cpu:2");
  devices[1]->abort("unplugged");
  CHECK_THAT(checkup::check_all_reduce(devices).problem, ContainsSubstring("unplugged"));
  CHECK_THAT(checkup::check_ops(*devices[1], *devices[0]).back().problem,
             ContainsSubstring("unplugged"));
}

}  // namespace millrace
