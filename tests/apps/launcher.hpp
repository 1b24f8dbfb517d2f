#pragma once

#include <functional>
#include <string>
#include <vector>

#include "apps/program.hpp"

namespace millrace::testing {

/// Open MPI's mpirun, in a `Program`'s folder. It talks through shared memory and on loopback
/// alone, in a network namespace of its own where that is allowed, and has no ssh. Making one skips
/// the case if Millrace was built without MPI.
class Launcher {
 public:
  explicit Launcher(const Program& millrace);

  /// Those of mpirun, before the ranks.
  Words options;
  /// Allows more ranks than cores. mpirun then binds none by default.
  bool oversubscribes = true;
  /// Come before mpirun itself.
  Words wrapper;

  /// Each part is mpirun's words for some ranks, split at spaces, where "millrace" and "probe"
  /// stand for those programs: {"-n 2 millrace train mnist"}.
  pid_t start(const Words& parts) const;
  Exit operator()(const Words& parts) const { return millrace_->wait_for(start(parts)); }

  /// As `Program::train`.
  Json train(int ranks, const std::string& arguments, const std::string& out) const;

 private:
  const Program* millrace_;
};

/// The lines that Millrace has printed as errors.
Words errors_in(const Exit& exit);

/// Fails the case if it takes minutes.
void wait_until(const std::function<bool()>& holds);

/// The live processes of the program that work in `millrace`'s folder; by rank.
std::vector<pid_t> ranks_of(const Program& millrace);

}  // namespace millrace::testing
