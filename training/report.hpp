#pragma once

#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

#include <millrace/pipeline/report.hpp>

namespace millrace {

class Ranks;

/// Each rank gives the report of its own graph, and gets it back with the devices of all ranks,
/// named as "rank 1 cuda:0". Where one rank holds the others up, the verdict names it, and the
/// stages are that rank's. Without devices, that is the rank with the lowest rate.
GraphReport over_all_ranks(GraphReport own, Ranks& ranks);

/// What a page says of its run besides the report. All of it is plain text.
struct PageHeading {
  std::string title = "Millrace";
  /// Each a name and a value.
  std::vector<std::pair<std::string, std::string>> facts;
};

/// report.html: one page, with no script, that loads nothing else.
std::string to_html(const GraphReport& report, const PageHeading& heading = {});

/// trace.json: the report's spans in the Trace Event Format, which Perfetto opens.
void write_trace(std::ostream& out, const GraphReport& report);

}  // namespace millrace
