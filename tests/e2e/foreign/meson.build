callback_host = executable(
  'callback_host',
  'callback_host.c',
  dependencies: [libaotc_dep, dependency('dl')],
)

if torch_root == ''
  subdir_done()
endif

test_operators = shared_module(
  'test_operators',
  'operators.cpp',
  dependencies: torch_dep,
  override_options: 'optimization=0',
  build_by_default: false,
)

trace_tests = executable(
  'trace_tests',
  'trace_test.cpp',
  cpp_args: [
    '-DAOTC_COMPILER="@0@"'.format(aotc_exe.full_path()),
    '-DAOTC_TEST_OPERATORS="@0@"'.format(test_operators.full_path()),
    '-gline-tables-only',
  ],
  link_with: torch_plugin,
  dependencies: [gtest_dep, libaotc_dep, torch_dep],
  override_options: 'optimization=0',
  build_by_default: false,
)
test(
  'trace',
  trace_tests,
  depends: [aotc_exe, test_operators, torch_tool],
  env: {'AOTC_CACHE_MIB': '0'},
  protocol: 'gtest',
  timeout: 300,
)
