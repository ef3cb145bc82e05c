add_executable(nadaraya_bench attention_bench.cpp)
nadaraya_own_target(nadaraya_bench benchmark::benchmark_main)

add_library(nadaraya_shim MODULE shim.cpp linear_shim.cpp smoothing_shim.cpp)
nadaraya_own_target(nadaraya_shim)
set_target_properties(nadaraya_shim PROPERTIES PREFIX "" SUFFIX .so CXX_VISIBILITY_PRESET hidden)
