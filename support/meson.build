support_lib = static_library(
  'aotc_support',
  'process.cpp',
  'scratch_directory.cpp',
  'spelling.cpp',
  dependencies: [ir_dep, runtime_dep],
)
support_dep = declare_dependency(link_with: support_lib, dependencies: ir_dep)
