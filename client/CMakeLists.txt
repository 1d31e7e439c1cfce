batchwire_library(client
  SOURCES cpp/ask.cc cpp/client.cc cpp/collate.cc cpp/connect.cc cpp/dialer.cc cpp/json.cc
          cpp/lingering.cc cpp/link.cc cpp/link_io.cc cpp/outgoing.cc cpp/sample.cc
          cpp/sample_writer.cc cpp/session.cc cpp/unreleased.cc
  DEPENDS batchwire::undo batchwire::grpc_stream)

batchwire_library(loader
  SOURCES cpp/channel.cc cpp/grouper.cc
  DEPENDS batchwire::batching batchwire::wire)

if(BATCHWIRE_PYTHON)
  add_subdirectory(python)
endif()
