cpp = meson.get_compiler('cpp')
lld_deps = [
  cpp.find_library('lldELF', dirs: llvm_libdir, static: true),
  cpp.find_library('lldCommon', dirs: llvm_libdir, static: true),
  dependency('zlib'),
  dependency('libzstd'),
  llvm_dep,
]

provenance_schema = custom_target(
  input: 'provenance.proto',
  output: ['provenance.pb.cc', 'provenance.pb.h'],
  command: [find_program('protoc'), '-I@SOURCE_ROOT@', '--cpp_out=@BUILD_ROOT@', '@INPUT@'],
)

packager_lib = static_library(
  'aotc_packager',
  'blocks.cpp',
  'build.cpp',
  'cache.cpp',
  'calibration.cpp',
  'compile.cpp',
  'compiled.cpp',
  'copies.cpp',
  'decoder.cpp',
  'dry_run.cpp',
  'dump.cpp',
  'foreign.cpp',
  'link.cpp',
  'manifest.cpp',
  'metadata.cpp',
  'provenance.cpp',
  'provenance_reader.cpp',
  'python.cpp',
  'settings.cpp',
  'shard.cpp',
  'specialize.cpp',
  'spill.cpp',
  'torch_tool.cpp',
  'torchscript.cpp',
  'weights.cpp',
  'weights_part.cpp',
  provenance_schema,
  implicit_include_directories: false,  # Our link.h would hide the system's.
  cpp_args: '-DAOTC_VERSION="@0@"'.format(meson.project_version()),
  include_directories: api_include,
  dependencies: [
    exporter_dep,
    kernels_dep,
    lld_deps,
    loader_core_dep,
    spdlog_dep,
    # Header-only, so that the program needs no further library.
    dependency('tomlplusplus').partial_dependency(includes: true),
  ],
)
# For what reads an artifact's metadata and provenance through the C++ classes.
provenance_dep = declare_dependency(sources: provenance_schema[1], dependencies: loader_core_dep)
packager_dep = declare_dependency(
  link_with: packager_lib,
  link_args: compiler_link_args,
  dependencies: [exporter_dep, kernels_dep],
)
