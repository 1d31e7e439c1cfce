# The checks on GPU hosts and against torch_sparse have to run on older Pythons than the package's.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

# nanobind and DLPack's header come from the Python packages that pyproject.toml requires.
function(find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(*u.find_spec('${name}').submodule_search_locations)"
    OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${directory} PARENT_SCOPE)
endfunction()
find_python_package(nanobind nanobind_ROOT)
find_python_package(tvm_ffi dlpack_root)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
  native/array_input.cc native/array_output.cc native/assemble.cc native/collate.cc
  native/errors.cc native/gpu_array.cc native/isolate_protobuf.cc native/loader.cc native/module.cc
  native/numbers.cc native/prefetch.cc native/reader.cc native/result.cc native/round_trip.cc
  native/sample_devices.cc native/server.cc native/session.cc native/streaming.cc
  native/structure.cc native/torch_layout.cc native/types.cc native/value_input.cc
  native/value_output.cc)
# These must come before NumPy's and Protobuf's headers.
set_source_files_properties(native/isolate_protobuf.cc native/module.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(_native SYSTEM PRIVATE ${dlpack_root}/include)
target_link_libraries(_native PRIVATE batchwire::client batchwire::loader batchwire::server
                      Python::NumPy absl::node_hash_map)
# Generated messages must not clash with those of other modules.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
if(SKBUILD)
  install(TARGETS _native DESTINATION batchwire)
endif()
