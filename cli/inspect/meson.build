inspect_lib = static_library(
  'aotc_inspect',
  'accepted_sizes.cpp',
  'command.cpp',
  'compare_signatures.cpp',
  'compatibility.cpp',
  'json.cpp',
  'memory_chart.cpp',
  'page.cpp',
  'subject.cpp',
  'summary.cpp',
  'wording.cpp',
  dependencies: [provenance_dep, spdlog_dep, dependency('nlohmann_json')],
)
