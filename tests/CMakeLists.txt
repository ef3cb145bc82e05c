set(NADARAYA_TEST_FILES "." CACHE STRING "A regular expression for the unit tests to build")
set(NADARAYA_SKIPPED_TEST_FILES "^$" CACHE STRING "A regular expression for those to leave out")
option(NADARAYA_PREBUILD "Compile the engine once, at -O2, for all tests and examples" OFF)

add_library(nadaraya_engine INTERFACE)
if(NADARAYA_PREBUILD)
  add_library(nadaraya_prebuilt STATIC support/prebuilt.cpp)
  nadaraya_own_target(nadaraya_prebuilt)
  target_compile_options(nadaraya_prebuilt PRIVATE -O2)
  target_link_libraries(nadaraya_engine INTERFACE nadaraya_prebuilt)
  target_compile_options(nadaraya_engine INTERFACE -include ${CMAKE_CURRENT_SOURCE_DIR}/support/prebuilt.hpp)
endif()

# A unity build may join the files of an area, which use the same parts of the library. ./run test
# builds those under FIRST, and ./run test --all the REST too.
macro(nadaraya_area name)
  cmake_parse_arguments(area "" "" "FIRST;REST" ${ARGN})
  list(APPEND first_tests ${area_FIRST})
  list(APPEND unit_tests ${area_FIRST} ${area_REST})
  set_source_files_properties(${area_FIRST} ${area_REST} PROPERTIES UNITY_GROUP ${name})
endmacro()
nadaraya_area(engine
  FIRST differential_test.cpp pitfalls_test.cpp views_test.cpp core/errors_test.cpp
    core/threads_test.cpp detail/call/router_test.cpp detail/simd/simd_test.cpp
    kernels/laws.cpp kernels/laws_test.cpp masks/masks_test.cpp modifiers/modifiers_test.cpp
  REST core/data_test.cpp detail/adapters/hooks_test.cpp detail/engine/batch_test.cpp
    detail/engine/digits_test.cpp detail/routes/large_calls_test.cpp detail/spatial/reach_test.cpp
    kernels/family_test.cpp modifiers/additive_masks_test.cpp)
nadaraya_area(sparse
  FIRST top_keys_test.cpp
  REST masks/selected_test.cpp masks/selected_blocks_test.cpp detail/spatial/weighted_keys_test.cpp)
nadaraya_area(gradients
  FIRST detail/backward/backward_test.cpp linear/features_test.cpp linear/memory_test.cpp
  REST detail/backward/hidden_test.cpp detail/backward/kernels_test.cpp
    detail/backward/long_sums_test.cpp detail/backward/shards_test.cpp
    detail/backward/training_test.cpp linear/feature_range_test.cpp linear/general_delta_test.cpp
    linear/memory_gradients_test.cpp linear/memory_range_test.cpp)
nadaraya_area(stats
  FIRST stats/estimators_test.cpp stats/densities_test.cpp stats/processes_test.cpp
    detail/summation/tolerance_test.cpp
  REST stats/bandwidth_rules_test.cpp stats/iterative_processes_test.cpp stats/large_samples_test.cpp stats/laws_test.cpp
    stats/local_polynomials_test.cpp stats/real_samples_test.cpp)
nadaraya_area(transformer
  FIRST transformer/cache_test.cpp transformer/layers_test.cpp transformer/paged_test.cpp
    transformer/rope_test.cpp
  REST transformer/arrays_test.cpp transformer/drafts_test.cpp transformer/history_test.cpp)
nadaraya_area(products
  FIRST detail/products/choose_test.cpp
  REST detail/products/product_bits_test.cpp formats/blocks_test.cpp formats/fp8_test.cpp)
list(FILTER unit_tests INCLUDE REGEX ${NADARAYA_TEST_FILES})
list(FILTER unit_tests EXCLUDE REGEX ${NADARAYA_SKIPPED_TEST_FILES})
set_source_files_properties(support/missing_isa.cpp PROPERTIES UNITY_GROUP engine)

set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
endif()
function(nadaraya_unit_tests target name)
  add_executable(${target} ${ARGN} support/missing_isa.cpp)
  nadaraya_own_target(${target} GTest::gtest_main nadaraya_engine)
  if(NADARAYA_PREBUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  endif()
  foreach(isa ${isas})
    add_test(NAME ${name}_${isa} COMMAND ${target} --gtest_brief=1)
    set_tests_properties(${name}_${isa} PROPERTIES ENVIRONMENT NADARAYA_MAX_ISA=${isa}
      SKIP_RETURN_CODE 77 LABELS ${name})
  endforeach()
endfunction()
nadaraya_unit_tests(nadaraya_tests unit ${unit_tests})

# The products on integers also depend on features within an instruction set.
function(nadaraya_integer_tests name setting)
  add_test(NAME unit_${name} COMMAND nadaraya_tests --gtest_brief=1
    --gtest_filter=*Products*:ProductBits*:StoredIntegers*:BlockFormats*:Explain*)
  set_tests_properties(unit_${name} PROPERTIES ENVIRONMENT ${setting} SKIP_RETURN_CODE 77 LABELS unit)
endfunction()
if(avx2 IN_LIST isas)
  nadaraya_integer_tests(avx_vnni NADARAYA_MAX_ISA=avx_vnni)
  nadaraya_integer_tests(avx512bw NADARAYA_MAX_ISA=avx512bw)
elseif(CMAKE_CROSSCOMPILING_EMULATOR MATCHES qemu-aarch64)
  nadaraya_integer_tests(without_i8mm QEMU_CPU=neoverse-n1)
  nadaraya_integer_tests(without_dots QEMU_CPU=cortex-a72)
endif()

# What ./run test builds.
add_custom_target(nadaraya_checks)
if(NADARAYA_PREBUILD)
  nadaraya_unit_tests(nadaraya_first_tests first EXCLUDE_FROM_ALL ${first_tests})
  add_dependencies(nadaraya_checks nadaraya_first_tests)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(nadaraya_memory_tests memory_test.cpp core/process_test.cpp support/heap.cpp)
  nadaraya_own_target(nadaraya_memory_tests GTest::gtest_main nadaraya_engine)
  add_dependencies(nadaraya_checks nadaraya_memory_tests)
  target_link_options(nadaraya_memory_tests PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=free)
  add_test(NAME memory COMMAND nadaraya_memory_tests --gtest_brief=1)
endif()

add_executable(nadaraya_cases cases/main.cpp cases/attention_cases.cpp
  cases/linear_cases.cpp
  cases/smoothing_cases.cpp
  cases/transformer_cases.cpp)
nadaraya_own_target(nadaraya_cases nlohmann_json::nlohmann_json nadaraya_engine)

# The scripts below compile these themselves. The target gives the linter their flags.
add_library(nadaraya_scripted OBJECT EXCLUDE_FROM_ALL
  compile/mistakes.cpp consumer/areas.cpp consumer/main.cpp consumer/other.cpp fuzz/parsers.cpp
  ../examples/torch/engine.cpp)
set_source_files_properties(consumer/areas.cpp ../examples/torch/engine.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
nadaraya_own_target(nadaraya_scripted nlohmann_json::nlohmann_json)

get_target_property(eigen Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
foreach(script compile/mistakes compile/headers_alone)
  string(REPLACE / _ name ${script})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh
    ${CMAKE_CXX_COMPILER} -std=c++20 -I${PROJECT_SOURCE_DIR}/include -isystem ${eigen})
endforeach()

set(prebuilt "")
if(NADARAYA_PREBUILD)
  set(prebuilt -include ${CMAKE_CURRENT_SOURCE_DIR}/support/prebuilt.hpp $<TARGET_FILE:nadaraya_prebuilt>)
endif()
add_test(NAME docs_snippets COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs/snippets.sh
  ${CMAKE_CXX_COMPILER} -std=c++20 -I${PROJECT_SOURCE_DIR}/include -isystem ${eigen} ${prebuilt})

add_test(NAME compile_layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compile/layers.sh)

function(nadaraya_consumer_test name way)
  add_test(NAME consumer_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consumer/consume.sh
    ${way} ${CMAKE_CXX_COMPILER} ${eigen} ${ARGN})
endfunction()
set(strict -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
nadaraya_consumer_test(install install)
nadaraya_consumer_test(fetch fetch)
nadaraya_consumer_test(mixed mixed -O2 ${strict})
set(fast -O2 -ffast-math -fno-exceptions -fno-rtti)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND fast -flto=auto) # it warns again at link time, where pragmas no longer count
endif()
nadaraya_consumer_test(fast_math flags ${fast} ${strict})
nadaraya_consumer_test(no_inline flags -O2 -fno-inline -DEIGEN_DEFAULT_TO_ROW_MAJOR ${strict})
# As a compiler without extensions sees it, and with macros of <windows.h>, <complex.h> and Qt.
nadaraya_consumer_test(standard flags -O0 -DNADARAYA_NO_EXTENSIONS -Dnear= -Dfar= -Dsmall=char -DI=1.0
  -Dslots= -Dsignals=public -Demit= -Dforever=for -Dforeach=for ${strict})
# These compile the library once more. ./run test --all runs them.
set_tests_properties(compile_headers_alone docs_snippets consumer_fetch consumer_mixed
  consumer_fast_math consumer_no_inline consumer_standard PROPERTIES LABELS slow)
set_tests_properties(docs_snippets PROPERTIES COST 100)

add_test(NAME consumer_one_eigen COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consumer/one_eigen.sh
  ${CMAKE_CXX_COMPILER} ${eigen})
add_test(NAME consumer_packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consumer/packages.sh)
