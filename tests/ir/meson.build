test(
  'ir',
  executable(
    'ir_test',
    'expr_test.cpp',
    'sym_test.cpp',
    'text_test.cpp',
    'verify_test.cpp',
    dependencies: [ir_dep, gtest_dep],
    override_options: ['optimization=0'],
    build_by_default: false,
  ),
  protocol: 'gtest',
  timeout: 300,
)
