decoder_files = files(
  '__init__.py',
  '__main__.py',
  'attention.py',
  'cache.py',
  'checks.py',
  'modules.py',
  'sources.py',
)
python.install_sources(decoder_files, subdir: 'aotc/_decoder')
foreach file : decoder_files
  package_copies += import('fs').copyfile(file)
endforeach
subdir('checkpoints')
