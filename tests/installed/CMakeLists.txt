# A user's project, which .ci/full builds against an installed batchwire.
cmake_minimum_required(VERSION 4.4)
project(user LANGUAGES C CXX)

find_package(batchwire 0.1 REQUIRED)
add_executable(pad_words ../../client/examples/pad_words.cc)
target_link_libraries(pad_words PRIVATE batchwire::client batchwire::service)
