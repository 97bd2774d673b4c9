project(
  'aotc', 'cpp', 'c',
  version: '0.1.0',
  meson_version: '>= 1.3',
  default_options: [
    'cpp_std=c++20',
    'warning_level=2',
    'optimization=2',
    'debug=false',
    'libdir=lib',  # Where the compiler looks for the libtorch plug-in.
  ],
)

fs = import('fs')
prefix = get_option('prefix')
includedir = prefix / get_option('includedir')
libdir = prefix / get_option('libdir')

add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')

root_include = include_directories('.')
threads_dep = dependency('threads')

subdir('loader')
subdir('loader/torch')
subdir('install')
subdir('samples')
subdir('benchmarks/programs')
subdir('tests/targets')
if get_option('loader_only')
  subdir_done()
endif

fmt_dep = dependency('fmt')
spdlog_dep = dependency('spdlog')

subdir('ir')
subdir('support')
subdir('exporter')
subdir('lowering')
subdir('kernels')
subdir('packager')
subdir('cli')
subdir('python')
subdir('tests')
