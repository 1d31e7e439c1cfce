# Generated files reuse each other's private names.
set(CMAKE_UNITY_BUILD OFF)

set(with_services batchwire/v1/service.proto grpc/health/v1/health.proto)
set(protos batchwire/v1/data.proto batchwire/v1/progress.proto batchwire/v1/session.proto
           batchwire/v1/spec.proto ${with_services})
set(out ${CMAKE_CURRENT_BINARY_DIR})
list(TRANSFORM protos REPLACE "(.*)\\.proto" "${out}/\\1.pb.cc" OUTPUT_VARIABLE messages)
list(TRANSFORM with_services REPLACE "(.*)\\.proto" "${out}/\\1.grpc.pb.cc" OUTPUT_VARIABLE stubs)

add_custom_command(
  OUTPUT ${messages} ${stubs}
  COMMAND protobuf::protoc -I . --cpp_out=${out} ${protos}
  COMMAND protobuf::protoc -I . --grpc_out=${out} ${with_services}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

batchwire_library(messages SOURCES ${messages} DEPENDS protobuf::libprotobuf)
target_include_directories(batchwire_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
batchwire_library(stubs SOURCES ${stubs} DEPENDS batchwire::messages gRPC::grpc++)
