#pragma once

// The parts of report.html. Each returns markup, in which it has escaped every name.

#include <string>
#include <string_view>

#include <millrace/pipeline/report.hpp>

namespace millrace::page {

/// For an element's text and for a quoted attribute.
std::string escaped(std::string_view text);

/// A figure for each chart of the curves.
std::string charts(const GraphReport& report);
/// The stages and edges, coloured by load.
std::string graph_picture(const GraphReport& report);

}  // namespace millrace::page
