# The program for AOTInductor is built by startup.py, against the torch that it finds.
foreach name : ['call_time', 'first_result']
  executable(name, name + '.cpp', dependencies: libaotc_dep, build_by_default: false)
endforeach
