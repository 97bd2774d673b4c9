test(
  'lowering',
  executable(
    'lowering_test',
    'foreign_test.cpp',
    'lower_test.cpp',
    'memory_test.cpp',
    'origins_test.cpp',
    'passes_test.cpp',
    cpp_args: '-DAOTC_PASS_CASES="@0@"'.format(meson.current_source_dir() / 'passes'),
    dependencies: [lowering_dep, gtest_dep],
    override_options: ['optimization=0'],
    build_by_default: false,
  ),
  protocol: 'gtest',
)
