# Only the fuzz preset can link these. They exist in every build so that they can be linted.
add_library(fuzz_support STATIC EXCLUDE_FROM_ALL cases.cc harness.cc samples.cc)
target_link_libraries(fuzz_support PUBLIC batchwire::undo batchwire::wire)
add_custom_target(fuzzers)

function(batchwire_fuzzer name)
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${name}_fuzzer.cc ${ARGN})
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_support)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

batchwire_fuzzer(envelope)
batchwire_fuzzer(local)
batchwire_fuzzer(plan)
batchwire_fuzzer(recovery mutator.cc)
target_link_libraries(recovery_fuzzer PRIVATE batchwire::session)
batchwire_fuzzer(validation mutator.cc)
