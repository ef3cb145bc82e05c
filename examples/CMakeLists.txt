function(nadaraya_example source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(nadaraya_${name} ${source})
  nadaraya_own_target(nadaraya_${name} ${ARGN})
endfunction()

nadaraya_example(demo.cpp)
nadaraya_example(derivation.cpp)
nadaraya_example(recall.cpp)
nadaraya_example(train_recall.cpp)
nadaraya_example(deep_kernel.cpp)
target_compile_definitions(nadaraya_deep_kernel PRIVATE CO2_FILE="${CMAKE_CURRENT_SOURCE_DIR}/data/co2.csv")

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  nadaraya_example(sharded.cpp MPI::MPI_CXX)
endif()

# The programs are built into the same folder as the lessons.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_subdirectory(apps)
