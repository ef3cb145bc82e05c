set(NADARAYA_TEST_FILES "." CACHE STRING "A regular expression for the unit tests to build")
set(unit_tests
  core/data_test.cpp
  core/errors_test.cpp
  core/threads_test.cpp
  detail/reach_test.cpp
  detail/simd_test.cpp
  differential_test.cpp
  gradients/backward_test.cpp
  gradients/kernels_test.cpp
  kernels/family_test.cpp
  kernels/laws.cpp
  kernels/laws_test.cpp
  linear/features_test.cpp
  linear/memory_test.cpp
  masks/masks_test.cpp
  modifiers/modifiers_test.cpp
  pitfalls_test.cpp
  stats/estimators_test.cpp
  transformer/cache_test.cpp
  transformer/layers_test.cpp
  transformer/rope_test.cpp)
list(FILTER unit_tests INCLUDE REGEX ${NADARAYA_TEST_FILES})
add_executable(nadaraya_tests ${unit_tests})
nadaraya_own_target(nadaraya_tests GTest::gtest_main)

# A processor that lacks an instruction set runs the next lower one again.
set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
endif()
foreach(isa ${isas})
  add_test(NAME unit_${isa} COMMAND nadaraya_tests --gtest_brief=1)
  set_tests_properties(unit_${isa} PROPERTIES ENVIRONMENT NADARAYA_MAX_ISA=${isa})
endforeach()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(nadaraya_memory_tests memory_test.cpp support/heap.cpp)
  nadaraya_own_target(nadaraya_memory_tests GTest::gtest_main)
  target_link_options(nadaraya_memory_tests PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=free)
  add_test(NAME memory COMMAND nadaraya_memory_tests --gtest_brief=1)
endif()

add_executable(nadaraya_cases cases/main.cpp cases/attention_cases.cpp
  cases/linear_cases.cpp
  cases/smoothing_cases.cpp
  cases/transformer_cases.cpp)
nadaraya_own_target(nadaraya_cases nlohmann_json::nlohmann_json)

# The scripts below compile these themselves. The target gives the linter their flags.
add_library(nadaraya_scripted OBJECT EXCLUDE_FROM_ALL
  compile/mistakes.cpp consumer/main.cpp consumer/other.cpp fuzz/parsers.cpp)
nadaraya_own_target(nadaraya_scripted nlohmann_json::nlohmann_json)

get_target_property(eigen Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
foreach(script compile/mistakes compile/headers_alone docs/snippets)
  string(REPLACE / _ name ${script})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh
    ${CMAKE_CXX_COMPILER} -std=c++20 -I${PROJECT_SOURCE_DIR}/include -isystem ${eigen})
endforeach()

function(nadaraya_consumer_test name way)
  add_test(NAME consumer_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consumer/consume.sh
    ${way} ${CMAKE_CXX_COMPILER} ${eigen} ${ARGN})
endfunction()
nadaraya_consumer_test(install install)
nadaraya_consumer_test(fetch fetch)
nadaraya_consumer_test(fast_math flags -O2 -ffast-math -fno-exceptions -fno-rtti)
nadaraya_consumer_test(mixed mixed -O2 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
# These compile for a while. ./run portable runs them.
set_tests_properties(compile_mistakes compile_headers_alone consumer_fetch consumer_fast_math
  consumer_mixed PROPERTIES LABELS compilers)

if(NADARAYA_BUILD_EXAMPLES)
  add_executable(nadaraya_example_tests examples/csv_test.cpp examples/files_test.cpp)
  nadaraya_own_target(nadaraya_example_tests GTest::gtest_main nlohmann_json::nlohmann_json)
  if(TARGET nadaraya_generate)
    target_sources(nadaraya_example_tests PRIVATE examples/generate_test.cpp)
    target_link_libraries(nadaraya_example_tests PRIVATE nadaraya_language_model)
  endif()
  add_test(NAME examples COMMAND nadaraya_example_tests --gtest_brief=1)
  add_test(NAME demo COMMAND nadaraya_demo ${PROJECT_SOURCE_DIR}/examples/data/co2.csv pictures)
  add_test(NAME smooth COMMAND nadaraya_smooth ${PROJECT_SOURCE_DIR}/examples/data/co2.csv
    --x date --y co2 --points 5 --svg pictures/smooth.svg)
endif()

if(TARGET nadaraya_sharded)
  # Five ranks on three keys leave some with none.
  foreach(keys 3 1000)
    add_test(NAME sharded_${keys} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 5
      $<TARGET_FILE:nadaraya_sharded> --keys ${keys})
    set_property(TEST sharded_${keys} PROPERTY ENVIRONMENT
      OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
      PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_btl=self,vader)
  endforeach()
endif()

# What the tests run.
add_custom_target(nadaraya_checks)
foreach(program tests memory_tests example_tests demo smooth sharded)
  if(TARGET nadaraya_${program})
    add_dependencies(nadaraya_checks nadaraya_${program})
  endif()
endforeach()
