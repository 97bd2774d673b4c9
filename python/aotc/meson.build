nanobind_root = run_command(
  python, '-c', 'import nanobind; print(nanobind.__path__[0])',
  check: true,
).stdout().strip()
# Flags rather than include_directories, which refuses absolute paths into the source tree.
nanobind_args = [
  '-isystem' + nanobind_root / 'include',
  '-isystem' + nanobind_root / 'ext/robin_map/include',
  '-DNB_COMPACT_ASSERTIONS',
]
nanobind_lib = static_library(
  'nanobind',
  nanobind_root / 'src/nb_combined.cpp',
  cpp_args: nanobind_args + ['-fno-strict-aliasing', '-w'],
  dependencies: python.dependency(),
  gnu_symbol_visibility: 'inlineshidden',
)

package_files = files(
  '__init__.py',
  '_annotations.py',
  '_artifact.py',
  '_backend.py',
  '_calibration.py',
  '_comparisons.py',
  '_compile.py',
  '_defaults.py',
  '_devices.py',
  '_draft.py',
  '_dtypes.py',
  '_entry.py',
  '_error.py',
  '_foreign.py',
  '_native.pyi',
  '_origins.py',
  '_pytree.py',
  '_ranks.py',
  '_saved_names.py',
  '_schemas.py',
  '_small_sizes.py',
  '_standalone.py',
  '_tensors.py',
  '_tracing.py',
  '_trials.py',
  'ops.py',
  'py.typed',
)
python.install_sources(package_files, subdir: 'aotc')

# With these beside the extension, PYTHONPATH=<builddir>/python finds the whole package.
package_copies = []
foreach file : package_files
  package_copies += import('fs').copyfile(file)
endforeach
subdir('_decoder')
subdir('_eager')
subdir('_fx')
subdir('_vllm')

native_module = python.extension_module(
  '_native',
  'allocator.cpp',
  'native.cpp',
  'operators.cpp',
  'tensors.cpp',
  cpp_args: nanobind_args,
  link_args: ['-Wl,--exclude-libs,ALL', '-Wl,--gc-sections'],
  link_with: nanobind_lib,
  dependencies: loader_static_dep,
  subdir: 'aotc',
  install: true,
)
alias_target('python-package', native_module, package_copies)
