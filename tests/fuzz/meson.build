# libFuzzer targets. `./dev fuzz` builds them with sanitizers, in a build folder of their own.
fuzz_support = static_library(
  'fuzz_support',
  '../exporter/archives.cpp',
  dependencies: [exporter_dep, dependency('minizip')],
  build_by_default: false,
)

fuzzers = {
  'archive': [],
  'metadata': [],
  'pickle': [],
  'sizes': [],
  'tensor_file': [tensor_file_dep],
}
targets = []
foreach name, extra_deps : fuzzers
  targets += executable(
    'fuzz_' + name,
    name + '.cpp',
    cpp_args: '-DAOTC_TEST_MODEL="@0@"'.format(test_model.full_path()),
    link_args: '-fsanitize=fuzzer',
    link_with: fuzz_support,
    link_depends: test_model,
    dependencies: [exporter_dep, loader_static_dep, spdlog_dep, extra_deps],
    build_by_default: false,
  )
endforeach
alias_target('fuzzers', targets)
