#include <memory>
#include <string>

#include <millrace/apps/doctor.hpp>
#include <millrace/apps/train.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/training/images.hpp>
#include <millrace/training/text.hpp>

namespace mr = millrace;

namespace {

mr::Command doctor_command() {
  const auto devices = std::make_shared<std::string>("auto");
  const auto run = [devices](const mr::Invocation& typed) {
    const mr::DoctorReport report = mr::doctor(*devices, {.ranks = mr::launched_ranks()});
    typed.print(report);
    // A failure on another rank would cut rank 0's report short.
    return report.healthy() || mr::launched_ranks()->rank() > 0 ? 0 : 1;
  };
  return {.name = "doctor",
          .help = "Show versions, and check each device",
          .options = {{devices.get(), "--devices", "SPEC",
                       "auto, cuda:0,1, cpu, or cpu:N for N replicas"}},
          .run = run,
          .on_all_ranks = true};
}

}  // namespace

int main(int count, char** words) {
  return mr::main(
      count, words, mr::prebuilt_apps(),
      {mr::generate_command(), mr::pack_command(), mr::tokenize_command(), doctor_command()});
}
