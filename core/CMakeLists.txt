batchwire_library(tensor
  SOURCES base/parallel.cc tensor/buffer.cc tensor/chunk.cc tensor/column.cc tensor/convert.cc
          tensor/dtype.cc tensor/integers.cc tensor/path.cc tensor/sample_ids.cc tensor/strided.cc
          tensor/tensor.cc
  DEPENDS absl::flat_hash_map absl::inlined_vector absl::statusor absl::str_format absl::strings
          absl::time Threads::Threads)

batchwire_library(collate
  SOURCES collate/collator.cc collate/concat.cc collate/custom.cc collate/field.cc collate/graph.cc
          collate/graph_counts.cc collate/pack.cc collate/pad.cc collate/pad_value.cc collate/plan.cc
          collate/route.cc collate/selector.cc collate/sparse_cat.cc collate/sparse_interleave.cc
          collate/sparse_matrix.cc collate/spec.cc collate/stack.cc
  DEPENDS batchwire::tensor absl::time)

batchwire_library(progress
  SOURCES progress/history.cc progress/sequence_set.cc
  DEPENDS batchwire::collate absl::btree)

add_subdirectory(device)

batchwire_library(execute
  SOURCES execute/cpu.cc execute/device_samples.cc execute/gpu.cc execute/lower.cc
          execute/self_check.cc execute/upload.cc
  DEPENDS batchwire::collate batchwire::device)

batchwire_library(undo
  SOURCES undo/placement.cc undo/split.cc undo/unbatch.cc undo/unbatch_sparse.cc
  DEPENDS batchwire::execute absl::flat_hash_set)

batchwire_library(wire
  SOURCES wire/data_codec.cc wire/envelope.cc wire/local_client.cc wire/local_descriptor.cc
          wire/local_loans.cc wire/local_segment.cc wire/local_socket.cc wire/local_stream.cc
          wire/memory_stream.cc wire/pacer.cc wire/progress_codec.cc wire/recipes.cc
          wire/spec_codec.cc wire/value_view.cc
  DEPENDS batchwire::execute batchwire::progress batchwire::messages)

find_package(OpenSSL REQUIRED)
batchwire_library(grpc_stream
  SOURCES wire/grpc_stream.cc wire/security.cc
  DEPENDS batchwire::wire gRPC::grpc++ OpenSSL::SSL absl::synchronization)
target_compile_definitions(batchwire_grpc_stream
  PRIVATE BATCHWIRE_OLD_GRPC=$<VERSION_LESS:${gRPC_VERSION},1.60>)
