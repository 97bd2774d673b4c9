vllm_files = files(
  '__init__.py',
  '__main__.py',
  'adaptor.py',
  'arguments.py',
  'bundle.py',
  'cache.py',
  'compiler.py',
  'platform.py',
  'requests.py',
  'runner.py',
  'sampling.py',
  'selection.py',
  'worker.py',
)
python.install_sources(vllm_files, subdir: 'aotc/_vllm')
foreach file : vllm_files
  package_copies += import('fs').copyfile(file)
endforeach
