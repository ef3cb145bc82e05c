function(nadaraya_example name)
  add_executable(nadaraya_${name} ${name}.cpp)
  nadaraya_own_target(nadaraya_${name} ${ARGN})
endfunction()

nadaraya_example(demo)
