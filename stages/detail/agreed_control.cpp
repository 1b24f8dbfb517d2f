#include <millrace/devices/mpi/link.hpp>
#include <millrace/devices/ranks.hpp>
#include <millrace/stages/detail/agreed_control.hpp>

namespace millrace::detail {

AgreedControl::AgreedControl(const SamplerOptions& options)
    : is_interrupted_(options.is_interrupted),
      save_every_(options.save_every_time),
      remote_(options.remote) {
  if (remote_.ranks && remote_.ranks->link() == nullptr) remote_.ranks.reset();
  if (remote_.ranks) remote_.ranks->link()->begin_points();
}

bool AgreedControl::should_stop() {
  const bool wants_stop = is_interrupted_ && is_interrupted_();
  if (!remote_.ranks) return wants_stop;
  auto& link = *remote_.ranks->link();
  link.wish({.end = wants_stop && !is_stop_agreed_,
             .save = remote_.before == 0 && !is_save_agreed_ && is_time_to_save()});
  const auto agreed = link.pass_point();
  is_stop_agreed_ |= agreed.end;
  is_save_agreed_ |= agreed.save;
  return is_stop_agreed_;
}

void AgreedControl::note_step(bool is_saved) {
  if (is_saved) last_save_ = Clock::now();
  is_save_agreed_ = false;
}

bool AgreedControl::is_time_to_save() const {
  return save_every_.count() > 0 && Clock::now() - last_save_ >= save_every_;
}

}  // namespace millrace::detail
