cli_lib = static_library(
  'aotc_cli',
  'command_line.cpp',
  'completion.cpp',
  'config.cpp',
  'export.cpp',
  'failure.cpp',
  'help.cpp',
  'inspect.cpp',
  'main.cpp',
  'measure.cpp',
  'output.cpp',
  'parser.cpp',
  'run.cpp',
  'serve.cpp',
  'signals.cpp',
  'suggestions.cpp',
  'terminal.cpp',
  'verify.cpp',
  cpp_args: [
    '-DAOTC_BINDIR_TO_INCLUDEDIR="@0@"'.format(fs.relative_to(includedir, bindir)),
    '-DAOTC_BINDIR_TO_LIBDIR="@0@"'.format(fs.relative_to(libdir, bindir)),
  ],
  dependencies: [diagnostics_dep, dependency('CLI11')],
)

aotc_exe = executable(
  'aotc',
  link_whole: cli_lib,
  dependencies: [diagnostics_dep, packager_dep, lowering_dep, spdlog_dep],
  install: true,
  install_dir: bindir,
)

# Where `aotc config` finds the headers and the libraries while it runs from the build directory.
configure_file(
  input: 'uninstalled-paths.txt.in',
  output: 'uninstalled-paths.txt',
  configuration: {
    'include': meson.project_source_root() / 'loader/include',
    'library': meson.project_build_root() / 'loader',
    'backends': meson.project_build_root() / 'triton_backend',
  },
)
