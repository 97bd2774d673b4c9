test(
  'exporter',
  executable(
    'exporter_test',
    'archives.cpp',
    'damage_test.cpp',
    'expression_test.cpp',
    'reader_test.cpp',
    dependencies: [exporter_dep, gtest_dep, spdlog_dep, dependency('minizip')],
    override_options: ['optimization=0'],
    build_by_default: false,
  ),
  env: {'AOTC_FIXTURES': meson.project_source_root() / 'tests' / 'fixtures'},
  protocol: 'gtest',
  timeout: 300,
)
