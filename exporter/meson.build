exporter_lib = static_library(
  'aotc_exporter',
  'pt2/archive.cpp',
  'pt2/block_reader.cpp',
  'pt2/guards.cpp',
  'pt2/identify.cpp',
  'pt2/json.cpp',
  'pt2/pickle.cpp',
  'pt2/python_syntax.cpp',
  'pt2/pytree.cpp',
  'pt2/reader.cpp',
  'pt2/scalar.cpp',
  'pt2/stored_tensor.cpp',
  'pt2/symbols.cpp',
  'pt2/zip.cpp',
  dependencies: [ir_dep, spdlog_dep, dependency('zlib'), dependency('nlohmann_json')],
)
exporter_dep = declare_dependency(link_with: exporter_lib, dependencies: ir_dep)
