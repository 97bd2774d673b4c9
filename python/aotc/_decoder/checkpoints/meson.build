checkpoint_files = files('__init__.py', 'formats.py', 'layouts.py', 'weights.py')
python.install_sources(checkpoint_files, subdir: 'aotc/_decoder/checkpoints')
foreach file : checkpoint_files
  package_copies += import('fs').copyfile(file)
endforeach
