# Tables.
find_package(utf8proc REQUIRED)

set(table_set_up
  csv.cpp table_encoding.cpp csv/column_names.cpp csv/header.cpp csv/layout.cpp csv/selection.cpp)
set(table_cells
  csv/categories.cpp csv/cell_forms.cpp csv/cells.cpp csv/column_kind.cpp csv/column_values.cpp
  csv/date.cpp csv/decimal_mark.cpp csv/totals.cpp)
target_sources(millrace PRIVATE ${table_set_up} ${table_cells}
  table.cpp csv/number.cpp csv/rows.cpp csv/standardize.cpp csv/values.cpp)
target_link_libraries(millrace PRIVATE utf8proc::utf8proc)
millrace_optimise_less(-Og ${table_set_up})
millrace_optimise_less(-O1 ${table_cells})
