#pragma once

#include <millrace/models/training.hpp>
#include <millrace/training/detail/process_group.hpp>

namespace millrace::detail {

/// Every replica repeats Muon's matmuls, and cuBLAS gives the same bits only on one kind of GPU and
/// in one version. Throws `InputError` where the replicas' weights could thus drift apart. All
/// ranks call it.
void expect_like_gpus(const Training& training, const Devices& devices, const ProcessGroup& group);

}  // namespace millrace::detail
