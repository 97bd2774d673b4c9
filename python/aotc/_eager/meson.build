eager_files = files(
  '__init__.py',
  '__main__.py',
  'doubts.py',
  'files.py',
  'inputs.py',
  'lenses.py',
  'oracle.py',
  'program.py',
)
python.install_sources(eager_files, subdir: 'aotc/_eager')
foreach file : eager_files
  package_copies += import('fs').copyfile(file)
endforeach
