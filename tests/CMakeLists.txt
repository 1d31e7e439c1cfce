find_package(GTest CONFIG REQUIRED)

function(batchwire_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPENDS")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_DEPENDS} GTest::gmock GTest::gtest_main)
  # Optimising GoogleTest's macros takes far longer than running them.
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

batchwire_test(core
  SOURCES core/buffer_test.cc core/collate_test.cc core/custom_test.cc core/envelope_test.cc
          core/graph_test.cc core/local_test.cc core/pacer_test.cc core/pack_test.cc
          core/progress_test.cc
          core/recipes_test.cc core/sparse_test.cc core/undo_test.cc core/value_view_test.cc
  DEPENDS batchwire::client)
batchwire_test(session
  SOURCES server/batching_test.cc server/budget_test.cc server/session_test.cc
          server/simulation_test.cc
  DEPENDS batchwire::client batchwire::session)
batchwire_test(client
  SOURCES client/channel_test.cc client/client_test.cc client/named_session_test.cc
  DEPENDS batchwire::client batchwire::loader batchwire::server)

add_executable(pad_words ${PROJECT_SOURCE_DIR}/client/examples/pad_words.cc)
target_link_libraries(pad_words PRIVATE batchwire::client batchwire::service)
add_test(NAME example COMMAND pad_words)
set_tests_properties(example PROPERTIES
  PASS_REGULAR_EXPRESSION "^\\[2, 7\\] from word 0\n\\[1, 4\\] from word 2\n$")

add_executable(gravity_simulator ${PROJECT_SOURCE_DIR}/client/examples/gravity_simulator.cc)
target_link_libraries(gravity_simulator PRIVATE batchwire::client)

add_executable(relay EXCLUDE_FROM_ALL bench/relay.cc)
target_link_libraries(relay PRIVATE batchwire::grpc_stream)
add_executable(native_bench EXCLUDE_FROM_ALL bench/native.cc)
target_link_libraries(native_bench PRIVATE batchwire::client)
add_executable(scale_bench EXCLUDE_FROM_ALL bench/scale.cc)
target_link_libraries(scale_bench PRIVATE batchwire::client)
add_custom_target(benchmarks DEPENDS relay native_bench scale_bench)
