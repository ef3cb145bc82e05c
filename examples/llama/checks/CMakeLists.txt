# An unchanged llama.cpp, two of its programs, and ours that compare and race the backend in it.
cmake_minimum_required(VERSION 3.21)
project(nadaraya_llama_checks C CXX)

set(LLAMA_SOURCE "" CACHE PATH "A llama.cpp tree")
set(BUILD_SHARED_LIBS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)
# ggml keeps its -O3. These two take little of a run, and build sooner so.
target_compile_options(llama PRIVATE -O1)
add_executable(test-backend-ops ${LLAMA_SOURCE}/tests/test-backend-ops.cpp)
target_compile_options(test-backend-ops PRIVATE -O1)
target_link_libraries(test-backend-ops ggml)

add_executable(llama-simple ${LLAMA_SOURCE}/examples/simple/simple.cpp)
target_link_libraries(llama-simple llama)

foreach(program same_tokens race_model race_operator)
  add_executable(${program} ${program}.cpp)
  target_compile_features(${program} PRIVATE cxx_std_20)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Wno-deprecated-declarations)
  target_link_libraries(${program} llama)
endforeach()

# Preloaded, it makes a program's ggml claim another version.
add_library(other_version MODULE other_version.cpp)
