test_model = shared_module(
  'test_model',
  'model.c',
  include_directories: root_include,
  override_options: 'b_sanitize=none',
  build_by_default: false,
)

loader_tests = executable(
  'loader_tests',
  '../support/thread_pool_test.cpp',  # Here, so that the sanitizers run it too.
  'builds_test.cpp',
  'c_api_test.cpp',
  'call_test.cpp',
  'container_test.cpp',
  'fixture.cpp',
  'lifetime_test.cpp',
  'schema_spelling_test.cpp',
  'tensor_test.cpp',
  'weights_test.cpp',
  cpp_args: '-DAOTC_TEST_MODEL="@0@"'.format(test_model.full_path()),
  # Lets a test count the loader's calls to malloc and to operator new.
  link_args: ['-Wl,--wrap=malloc', '-Wl,--wrap=_Znwm'],
  link_depends: test_model,
  dependencies: [gtest_dep, loader_core_dep, loader_static_dep],
  override_options: 'optimization=0',
  build_by_default: false,
)
test('loader', loader_tests, protocol: 'gtest', timeout: 300)

if cuda_found
  subdir('cuda')
endif
