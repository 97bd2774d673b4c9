tensor_file_lib = static_library(
  'aotc_tensor_file',
  'npy.cpp',
  'output.cpp',
  'tensor_file.cpp',
  dependencies: [exporter_dep, loader_static_dep, dependency('minizip'), dependency('nlohmann_json')],
)
tensor_file_dep = declare_dependency(link_with: tensor_file_lib)

subdir('inspect')

cli_lib = static_library(
  'aotc_cli',
  'bench.cpp',
  'command_line.cpp',
  'completion.cpp',
  'config.cpp',
  'decoder.cpp',
  'export.cpp',
  'help.cpp',
  'inputs.cpp',
  'load_options.cpp',
  'main.cpp',
  'manifest.cpp',
  'parser.cpp',
  'profile.cpp',
  'run.cpp',
  'signals.cpp',
  'sizes.cpp',
  'suggestions.cpp',
  'terminal.cpp',
  'torchscript.cpp',
  'trial.cpp',
  'trial_inputs.cpp',
  'verify/against.cpp',
  'verify/archive.cpp',
  'verify/blame.cpp',
  'verify/command.cpp',
  'verify/compare.cpp',
  'verify/divergence.cpp',
  'verify/eager.cpp',
  'verify/finite.cpp',
  'verify/inputs.cpp',
  'verify/report.cpp',
  'verify/subject.cpp',
  'verify/tensors.cpp',
  'verify/vectors.cpp',
  'verify/watcher.cpp',
  'verify/weights.cpp',
  cpp_args: [
    '-DAOTC_BINDIR_TO_INCLUDEDIR="@0@"'.format(fs.relative_to(includedir, bindir)),
    '-DAOTC_BINDIR_TO_LIBDIR="@0@"'.format(fs.relative_to(libdir, bindir)),
  ],
  dependencies: [
    exporter_dep,
    loader_static_dep,
    provenance_dep,
    spdlog_dep,
    support_dep,
    tensor_file_dep,
    dependency('CLI11'),
    dependency('nlohmann_json'),
    # Header-only, so that the program needs no further library.
    dependency('tomlplusplus').partial_dependency(includes: true),
  ],
)

aotc_exe = executable(
  'aotc',
  link_whole: cli_lib,
  link_with: inspect_lib,
  dependencies: [packager_dep, lowering_dep, spdlog_dep],
  install: true,
  install_dir: bindir,
)

# Where `aotc config` finds the headers and the library while it runs from the build directory.
configure_file(
  input: 'uninstalled-paths.txt.in',
  output: 'uninstalled-paths.txt',
  configuration: {
    'include': meson.project_source_root() / 'loader/include',
    'library': meson.project_build_root() / 'loader',
  },
)
