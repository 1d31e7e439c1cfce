cmake_minimum_required(VERSION 4.4)
project(batchwire VERSION 0.1.0 LANGUAGES C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "batchwire needs GCC 16 or later; set CXX to one")
endif()

option(BATCHWIRE_CUDA "Build for GPUs, if there is a CUDA compiler" ON)
option(BATCHWIRE_PYTHON "Build the Python module" OFF)
option(BATCHWIRE_TESTS "Build the tests, the examples and the benchmarks" OFF)
if(PROJECT_IS_TOP_LEVEL)
  option(CMAKE_UNITY_BUILD "Compile a target's files together, which halves a first build" ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
# Debian's Protobuf has no package file, and CMake's own module doesn't suit current releases.
find_package(Protobuf CONFIG QUIET)
set(protobuf_mode CONFIG)
if(NOT Protobuf_FOUND)
  set(protobuf_mode MODULE)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

include(GNUInstallDirs)
set(header_directory ${CMAKE_INSTALL_INCLUDEDIR}/batchwire)

# One layer of the design: batchwire_library(NAME SOURCES ... DEPENDS ...) makes batchwire::NAME.
function(batchwire_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPENDS")
  add_library(batchwire_${name} STATIC ${arg_SOURCES})
  add_library(batchwire::${name} ALIAS batchwire_${name})
  target_include_directories(batchwire_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_features(batchwire_${name} PUBLIC cxx_std_23)
  target_link_libraries(batchwire_${name} PUBLIC ${arg_DEPENDS})
  if(NOT SKBUILD)
    set_target_properties(batchwire_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS batchwire_${name} EXPORT batchwire-targets INCLUDES DESTINATION ${header_directory})
  endif()
endfunction()

# Debian's Abseil includes <ciso646>, which answers with a #warning.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-cpp>)
add_subdirectory(proto)

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
                    $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wthread-safety>
                    # GCC reports it in the standard library's optionals.
                    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>)
add_subdirectory(core)
add_subdirectory(server)
add_subdirectory(client)
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(BATCHWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/device)
  add_subdirectory(tests/fuzz)
endif()
