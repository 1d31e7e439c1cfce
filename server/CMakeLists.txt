batchwire_library(batching
  SOURCES batching/balance.cc batching/batcher.cc batching/buckets.cc batching/lengths.cc
          batching/limits.cc batching/packing.cc batching/store.cc batching/tail.cc
  DEPENDS batchwire::collate absl::flat_hash_set)

batchwire_library(session
  SOURCES session/allowance.cc session/budget.cc session/custody.cc session/intake.cc
          session/intake_recovery.cc session/journal.cc session/outbox.cc session/pipeline.cc
          session/replay.cc session/reunion.cc session/roster.cc session/schema.cc
          session/session.cc session/session_consumers.cc session/session_producers.cc
          session/session_recovery.cc session/sieve.cc session/size_limits.cc session/step_order.cc
  DEPENDS batchwire::batching batchwire::progress)
set_target_properties(batchwire_session PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

find_package(nlohmann_json CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
batchwire_library(service
  SOURCES batch_sender.cc call.cc delivery.cc embedded.cc joining.cc log.cc metrics.cc registry.cc
          sample_receiver.cc service.cc service_sessions.cc
  DEPENDS batchwire::session batchwire::execute batchwire::wire nlohmann_json::nlohmann_json
          prometheus-cpp::core)

batchwire_library(server
  SOURCES flag_values.cc flags.cc grpc_security.cc grpc_server.cc health.cc listen.cc local_pool.cc
          local_server.cc metrics_endpoint.cc plugin_loader.cc server.cc token_file.cc
  DEPENDS batchwire::service batchwire::grpc_stream batchwire::stubs gRPC::grpc++_reflection
          prometheus-cpp::pull absl::synchronization ${CMAKE_DL_LIBS})

find_package(CURL REQUIRED)
batchwire_library(kubernetes
  SOURCES kubernetes/lease_api.cc kubernetes/lease_directory.cc
  DEPENDS batchwire::server CURL::libcurl)

add_executable(batchwire
  program/bench_command.cc program/client_flags.cc program/main.cc program/session_table.cc
  program/sessions_command.cc)
target_compile_definitions(batchwire PRIVATE BATCHWIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(batchwire PRIVATE batchwire::client batchwire::kubernetes)
if(SKBUILD)
  install(TARGETS batchwire DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS batchwire)
endif()
