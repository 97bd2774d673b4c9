decoder_files = files(
  '__init__.py',
  '__main__.py',
  'attention.py',
  'blanks.py',
  'cache.py',
  'calls.py',
  'checks.py',
  'latents.py',
  'modules.py',
  'options.py',
  'plans.py',
  'recurrent.py',
  'rotary.py',
  'shards.py',
  'sources.py',
  'spill.py',
  'time_steps.py',
)
python.install_sources(decoder_files, subdir: 'aotc/_decoder')
foreach file : decoder_files
  package_copies += import('fs').copyfile(file)
endforeach
subdir('checkpoints')
