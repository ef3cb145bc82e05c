add_executable(nadaraya_bench micro/main.cpp micro/attention_bench.cpp micro/masks_bench.cpp
  micro/kernels_bench.cpp micro/cache_bench.cpp micro/layers_bench.cpp micro/smoothing_bench.cpp
  micro/sparse_bench.cpp micro/linear_bench.cpp micro/backward_bench.cpp)
nadaraya_own_target(nadaraya_bench benchmark::benchmark)

add_library(nadaraya_shim MODULE shims/shim.cpp shims/bits_shim.cpp shims/cores_shim.cpp
  shims/estimators_shim.cpp shims/linear_shim.cpp shims/paged_shim.cpp shims/summation_shim.cpp
  shims/smoothing_shim.cpp shims/sparse_shim.cpp shims/training_shim.cpp
  shims/formats_shim.cpp shims/variants_shim.cpp shims/kernel_methods_shim.cpp
  shims/process_shim.cpp)
add_library(nadaraya_shim_native MODULE EXCLUDE_FROM_ALL shims/shim.cpp)
target_compile_options(nadaraya_shim_native PRIVATE -march=native)
add_dependencies(nadaraya_shim nadaraya_shim_native)
foreach(shim nadaraya_shim nadaraya_shim_native)
  nadaraya_own_target(${shim})
  set_target_properties(${shim} PROPERTIES PREFIX "" SUFFIX .so CXX_VISIBILITY_PRESET hidden)
endforeach()
set_target_properties(nadaraya_shim_native PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
