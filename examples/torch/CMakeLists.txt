# The compiled half of the Python package. It needs neither PyTorch's headers nor Python's.
cmake_minimum_required(VERSION 3.21)
project(nadaraya_torch LANGUAGES CXX)

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# That folder has links into the repository, and a source package gets the files themselves.
add_subdirectory(library)

add_library(engine MODULE engine.cpp)
target_link_libraries(engine PRIVATE nadaraya::nadaraya)
set_target_properties(engine PROPERTIES PREFIX "" SUFFIX .so CXX_VISIBILITY_PRESET hidden)
install(TARGETS engine DESTINATION nadaraya_torch)
