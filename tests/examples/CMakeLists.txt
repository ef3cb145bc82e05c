add_executable(nadaraya_example_tests files_test.cpp)
nadaraya_own_target(nadaraya_example_tests GTest::gtest_main nlohmann_json::nlohmann_json
  nadaraya_example_support)
if(TARGET nadaraya_command_line)
  target_sources(nadaraya_example_tests PRIVATE command_line_test.cpp)
  target_link_libraries(nadaraya_example_tests PRIVATE nadaraya_command_line)
endif()
if(TARGET nadaraya_smooth)
  target_sources(nadaraya_example_tests PRIVATE csv_test.cpp)
  target_link_libraries(nadaraya_example_tests PRIVATE nadaraya_table)
endif()
if(TARGET nadaraya_generate)
  target_sources(nadaraya_example_tests PRIVATE generate_test.cpp tokenizer_test.cpp)
  target_link_libraries(nadaraya_example_tests PRIVATE nadaraya_language_model)
endif()
add_test(NAME examples COMMAND nadaraya_example_tests --gtest_brief=1)
add_test(NAME examples_download COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/download.sh)
add_dependencies(nadaraya_checks nadaraya_example_tests)

# Whole programs. ./run test --all runs them.
set(co2 ${PROJECT_SOURCE_DIR}/examples/data/co2.csv)
add_test(NAME demo COMMAND nadaraya_demo ${co2} pictures)
set(programs demo)
if(TARGET nadaraya_smooth)
  add_test(NAME smooth COMMAND nadaraya_smooth ${co2} --x date --y co2 --points 5 --svg pictures/smooth.svg)
  list(APPEND programs smooth)
endif()
foreach(example derivation recall deep_kernel train_recall)
  add_test(NAME ${example} COMMAND nadaraya_${example} pictures)
  list(APPEND programs ${example})
endforeach()

if(TARGET nadaraya_sharded)
  # Five ranks on three keys leave some with none.
  foreach(keys 3 1000)
    add_test(NAME sharded_${keys} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 5
      $<TARGET_FILE:nadaraya_sharded> --keys ${keys})
    set_property(TEST sharded_${keys} PROPERTY ENVIRONMENT
      OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
      PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_btl=self,vader)
    list(APPEND programs sharded_${keys})
  endforeach()
endif()
set_tests_properties(${programs} PROPERTIES LABELS slow)
