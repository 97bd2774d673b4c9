fx_files = files(
  '__init__.py',
  'archive.py',
  'compile.py',
  'decompositions.py',
  'glue.py',
  'key.py',
  'lease.py',
  'modules.py',
  'nodes.py',
  'retrace.py',
  'runtime.py',
  'split.py',
  'store.py',
)
python.install_sources(fx_files, subdir: 'aotc/_fx')
foreach file : fx_files
  package_copies += import('fs').copyfile(file)
endforeach
