#pragma once

#include <string>
#include <vector>

#include "apps/photos.hpp"
#include "apps/rhymes.hpp"

namespace millrace::testing {

struct TinyApp {
  /// Of a run that no test lets finish.
  std::string arguments;
  int epoch_steps = 0;
};

inline const std::string endless = " -e 1000000 --patience 0";
inline const TinyApp digits_app{
    "mnist -d digits --recipe adam --val-split 20 -b 50 --hidden 16 --lr 0.002" + endless, 4};
inline const TinyApp photos_app{tiny_imagenet + " --train-eval 5" + endless, 3};
inline const TinyApp cifar_app{"cifar -d photos --width 4 -b 8" + endless, 3};
inline const TinyApp text_app{tiny_gpt2 + " -b 16" + endless, 5};
inline const std::vector<TinyApp> tiny_apps{digits_app, photos_app, cifar_app, text_app};

/// The environment in which the program meets these settings of faulty_disk.cpp.
Words with_test_disk(Words settings);

/// The program, beside the data of every `TinyApp`.
class TinyRuns : protected Photos {
 protected:
  TinyRuns();

  static std::string up_to(std::int64_t steps) { return " --max-steps " + std::to_string(steps); }

  /// Later starts meet these settings of faulty_disk.cpp.
  void set_disk(const Words& settings);
  /// Starts to train in the folder "run".
  pid_t start(const std::string& arguments) const;
  /// The same, up to where it opens a path that has `part`. It waits there for `release`.
  pid_t start_held(const std::string& arguments, const std::string& part);
  void release() const;

  bool has_logged_a_step() const;
  /// The steps of the numbered checkpoints in "run".
  std::vector<std::int64_t> saved_steps() const;
  Words temporary_files() const;
  /// Checks that two runs have the same logs, and the same bits in their last and best checkpoints.
  void check_same(const std::string& one, const std::string& other) const;
  /// Resumes "run" on a sound disk for two more steps, and compares it with an unbroken run.
  void check_goes_on(const std::string& arguments);
};

/// All of a checkpoint that the run's options and paths have no part in.
std::string trained_state(const std::filesystem::path& checkpoint);

}  // namespace millrace::testing
