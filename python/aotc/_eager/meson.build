eager_files = files(
  '__init__.py',
  '__main__.py',
  'files.py',
  'inputs.py',
  'oracle.py',
  'perturbations.py',
  'program.py',
  'sensitivity.py',
)
python.install_sources(eager_files, subdir: 'aotc/_eager')
foreach file : eager_files
  package_copies += import('fs').copyfile(file)
endforeach
