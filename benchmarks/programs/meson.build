foreach name : ['call_time', 'first_result']
  executable(name, name + '.cpp', dependencies: libaotc_dep, build_by_default: false)
endforeach

# The benchmarks build these for the machine and the torch that they find. This tells clang-tidy how.
static_library('roofline', '../roofline.c', build_by_default: false)
if torch_root != ''
  static_library('peer', 'first_result_aotinductor.cpp', dependencies: torch_dep, build_by_default: false)
endif
