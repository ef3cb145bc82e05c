#!/usr/bin/env bash
# Usage: one_eigen.sh COMPILER EIGEN_FOLDER
# Configures projects that get Eigen in different ways, and checks that each ends with just one.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
export CXX=$1
eigen=$2
work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT
cd "$work"

# These projects are only configured, so a copy of Eigen needs only its target.
for copy in ours theirs system; do
  mkdir -p $copy/Eigen
  touch $copy/Eigen/Core $copy/COPYING.MPL2
  cat >$copy/CMakeLists.txt <<'END'
add_library(eigen INTERFACE)
add_library(Eigen3::Eigen ALIAS eigen)
target_include_directories(eigen INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
END
done
cat >system/Eigen3Config.cmake <<'END'
add_library(Eigen3::Eigen INTERFACE IMPORTED)
target_include_directories(Eigen3::Eigen INTERFACE ${CMAKE_CURRENT_LIST_DIR})
END
echo 'set(PACKAGE_VERSION 3.4.0)' >system/Eigen3ConfigVersion.cmake

# configure LINES [CMAKE_ARGS]: a project of those lines, on a machine where no package is found.
configure() {
  mkdir -p project
  touch project/main.cpp
  cat >project/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.21)
project(parent LANGUAGES CXX)
include(FetchContent)
set(CMAKE_FIND_ROOT_PATH $work/nowhere)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
$1
add_executable(main main.cpp)
target_link_libraries(main PRIVATE nadaraya::nadaraya)
file(GENERATE OUTPUT folders CONTENT "\$<JOIN:\$<TARGET_PROPERTY:main,INCLUDE_DIRECTORIES>,\n>\n")
END
  # The compiler's checks are kept, since they take most of the time.
  cmake -S project -B build -U 'FETCHCONTENT_*' -U '*_DIR' -U 'NADARAYA_*' "${@:2}" >log 2>&1
}

wrong() {
  cat log project/CMakeLists.txt
  echo "wrong: $1"
  exit 1
}

# expect EIGEN_FOLDER LINES [CMAKE_ARGS]
expect() {
  configure "${@:2}" || wrong "configuring failed"
  local found
  found=$(sort -u build/folders | while read -r folder; do [[ ! -f $folder/Eigen/Core ]] || echo "$folder"; done)
  [[ $found == "$work/$1" ]] || wrong "Eigen is '$found', not $work/$1"
}

us="FetchContent_Declare(nadaraya SOURCE_DIR \"$root\")"
add_us="$us
FetchContent_MakeAvailable(nadaraya)"
offline=-DFETCHCONTENT_SOURCE_DIR_EIGEN=$work/ours
expect ours "$add_us" "$offline"

for name in eigen Eigen Eigen3; do
  theirs="FetchContent_Declare($name SOURCE_DIR $work/theirs)"
  for order in "nadaraya $name" "$name nadaraya"; do
    expect theirs "$us
      $theirs
      FetchContent_MakeAvailable($order)"
  done
  expect theirs "$add_us
    $theirs
    FetchContent_MakeAvailable($name)"
  # Only the headers, with no target.
  expect theirs "$add_us
    FetchContent_Declare($name SOURCE_DIR $work/theirs SOURCE_SUBDIR none)
    FetchContent_MakeAvailable($name)"
done
expect theirs "FetchContent_Declare(eigen SOURCE_DIR $work/theirs)
  $add_us"
expect theirs "$add_us
  add_library(Eigen3::Eigen INTERFACE IMPORTED)
  target_include_directories(Eigen3::Eigen INTERFACE $work/theirs)"
add_theirs="add_subdirectory($work/theirs theirs)"
expect system "$add_us" "-DEigen3_DIR=$work/system"
expect theirs "$add_us
  $add_theirs" "-DEigen3_DIR=$work/system"

# An install with a fetched Eigen brings its headers, and gives way to any other.
cp -R "$eigen"/{Eigen,unsupported} ours
cmake -S "$root" -B library -DNADARAYA_BUILD_{TESTS,EXAMPLES,BENCHMARKS}=OFF "$offline" \
  -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON >log
cmake --install library --prefix first >log
mv first moved
"$CXX" -std=c++20 -M -Imoved/include{,/nadaraya/eigen3} moved/include/nadaraya/nadaraya.hpp >log
installed=-Dnadaraya_DIR=$work/moved/share/cmake/nadaraya
find_us="find_package(nadaraya REQUIRED)"
expect moved/include/nadaraya/eigen3 "$find_us
  $find_us" "$installed"
expect system "$find_us" "$installed" "-DEigen3_DIR=$work/system"
expect theirs "$find_us
  $add_theirs" "$installed"

# An install with the parent's Eigen has none, and says what is missing.
expect theirs "$add_us
  $add_theirs" -DNADARAYA_INSTALL=ON
rm -r moved
cmake --install build --prefix moved >log
! configure "$find_us" "$installed" || wrong "a package without Eigen was found"
grep -q libeigen3-dev log || wrong "the message names no package"

echo 'set(PACKAGE_VERSION 3.3.9)' >system/Eigen3ConfigVersion.cmake
! configure "$add_us" "-DEigen3_DIR=$work/system" || wrong "an old Eigen was accepted"
grep -q 'but found 3.3.9' log || wrong "the message names no version"
