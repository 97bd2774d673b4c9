cpp = meson.get_compiler('cpp')
llvm_libraries = llvm_dep.get_variable(configtool: 'libdir')
lld_deps = [
  cpp.find_library('lldELF', dirs: llvm_libraries, static: true),
  cpp.find_library('lldCommon', dirs: llvm_libraries, static: true),
  dependency('zlib'),
  dependency('libzstd'),
  llvm_dep,
]

packager_lib = static_library(
  'aotc_packager',
  'compile.cpp',
  'dump.cpp',
  'link.cpp',
  'metadata.cpp',
  'weights.cpp',
  cpp_args: '-DAOTC_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [exporter_dep, kernels_dep, loader_core_dep, spdlog_dep, lld_deps],
)
packager_dep = declare_dependency(link_with: packager_lib, dependencies: [exporter_dep, kernels_dep])
