#pragma once

#include <map>
#include <vector>

#include <millrace/devices/device.hpp>
#include <millrace/models/tape.hpp>

namespace millrace {

/// Numbers that a loss or a model reads, such as class weights. They are not learnt or saved.
class Constant {
 public:
  Constant() = default;
  /// `devices` are those of the run, which each get a copy.
  Constant(const Devices& devices, const std::vector<float>& values);

  /// f32 [values]. A default one gives none.
  Value operator()(Tape& tape) const;

 private:
  std::map<const Stream*, Tensor> copies_;
};

}  // namespace millrace
