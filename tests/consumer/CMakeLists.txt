# A user's project. It takes the library from a git URL if one is given, and else from an install.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(DEFINED LIBRARY_URL)
  include(FetchContent)
  FetchContent_Declare(nadaraya GIT_REPOSITORY ${LIBRARY_URL} GIT_TAG main)
  FetchContent_MakeAvailable(nadaraya)
else()
  find_package(nadaraya 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp other.cpp)
target_link_libraries(consumer PRIVATE nadaraya::nadaraya)
