#pragma once

#include <millrace/training/run.hpp>

namespace millrace::detail {

/// Gives a run on shards its --shuffle-window, which it then keeps. Throws `InputError` if that
/// would change the order within an epoch that is resumed, or if the cache cannot hold it.
void settle_shuffle_window(Run::State& run);

}  // namespace millrace::detail
