# Tables.
set(table_set_up csv.cpp csv/layout.cpp csv/selection.cpp)
target_sources(millrace PRIVATE ${table_set_up} table.cpp csv/number.cpp csv/rows.cpp csv/values.cpp)
millrace_optimise_less(-Og ${table_set_up})
