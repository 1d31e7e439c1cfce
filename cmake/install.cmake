# What find_package(batchwire) needs, beside the libraries.
include(CMakePackageConfigHelpers)

install(DIRECTORY client/cpp DESTINATION ${header_directory}/client FILES_MATCHING PATTERN *.h)
install(DIRECTORY core server ${PROJECT_BINARY_DIR}/proto/batchwire ${PROJECT_BINARY_DIR}/proto/grpc
        DESTINATION ${header_directory} FILES_MATCHING PATTERN *.h)
install(DIRECTORY proto/batchwire DESTINATION ${CMAKE_INSTALL_DATADIR}/batchwire/proto)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/batchwire)
get_target_property(has_cuda batchwire_driver CUDA_STANDARD)
configure_file(cmake/batchwire-config.cmake.in batchwire-config.cmake @ONLY)
write_basic_package_version_file(batchwire-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/batchwire-config.cmake
              ${PROJECT_BINARY_DIR}/batchwire-config-version.cmake DESTINATION ${package_directory})
install(EXPORT batchwire-targets NAMESPACE batchwire:: DESTINATION ${package_directory})
