// A gRPC echo of image-sized samples, which collates nothing: the limit for a round trip.
//
//   relay serve MODE TUNING
//   relay drive MODE TUNING ADDRESS SAMPLES_PER_MESSAGE SECONDS
//
// MODE is "slices" to pass bytes on untouched, or "copies" to go through generated messages at both
// ends. TUNING is "grpc" for gRPC's default transport settings, or "ours" for batchwire's, with a
// window of one message.

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <malloc.h>

#include <deque>
#include <iostream>
#include <numeric>

#include "batchwire/v1/service.pb.h"
#include "core/wire/grpc_stream.h"

namespace batchwire {
namespace {

constexpr size_t kSampleBytes = size_t{3} * 224 * 224;
constexpr size_t kPoolSamples = 1024;
constexpr size_t kPage = 4096;
constexpr size_t kMostQueued = 4;

using Traits = grpc::SerializationTraits<v1::CollateRequest>;

struct Settings {
  bool copies;
  std::map<std::string, int> arguments;
};

void Require(bool condition, const char* what) {
  if (condition) return;
  std::cerr << "relay: " << what << '\n';
  std::abort();
}

grpc::ByteBuffer Serialize(const v1::CollateRequest& message) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  Require(Traits::Serialize(message, &bytes, &owned).ok(), "cannot serialize");
  return bytes;
}

// Waits for an operation, and returns its tag and whether it succeeded.
std::pair<void*, bool> Await(grpc::CompletionQueue& queue) {
  std::pair<void*, bool> event;
  Require(queue.Next(&event.first, &event.second), "the queue was shut down");
  return event;
}

void Echo(grpc::GenericServerAsyncReaderWriter& call, grpc::CompletionQueue& queue, bool copies) {
  grpc::ByteBuffer received;
  std::deque<grpc::ByteBuffer> unsent;
  v1::CollateRequest message;
  bool reading = false;
  bool writing = false;
  for (bool open = true; open || writing || !unsent.empty();) {
    if (open && unsent.size() < kMostQueued && !std::exchange(reading, true))
      call.Read(&received, &reading);
    if (!unsent.empty() && !std::exchange(writing, true)) {
      call.Write(unsent.front(), &writing);
      unsent.pop_front();
    }
    const auto [tag, ok] = Await(queue);
    *static_cast<bool*>(tag) = false;
    if (tag == &reading) open = ok;
    if (tag == &writing || !ok) continue;
    if (copies) Require(Traits::Deserialize(&received, &message).ok(), "cannot parse");
    unsent.push_back(copies ? Serialize(message) : received);
    received.Clear();
  }
  call.Finish(grpc::Status::OK, &writing);
  Await(queue);
}

[[noreturn]] void Serve(const Settings& settings) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  for (const auto& [name, value] : settings.arguments) builder.AddChannelArgument(name, value);
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  while (true) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter call(&context);
    service.RequestCall(&context, &call, queue.get(), queue.get(), &call);
    Await(*queue);
    Echo(call, *queue, settings.copies);
  }
}

class Driver {
 public:
  Driver(bool copies, size_t samples_per_message)
      : copies_(copies),
        message_bytes_(samples_per_message * kSampleBytes),
        pool_(kPoolSamples * kSampleBytes, '\0') {
    std::iota(pool_.begin(), pool_.end(), 0);
    for (size_t at = 0; at < pool_.size(); at += kPage) pool_[at] = static_cast<char>(at / kPage);
  }

  // Samples a second.
  double Run(grpc::GenericStub& stub, absl::Duration duration) {
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    const auto call = stub.PrepareCall(&context, "/relay/Echo", &queue);
    grpc::ByteBuffer received;
    size_t sent = 0;
    size_t returned = 0;
    const absl::Time start = absl::Now();
    call->StartCall(&sent);
    call->Read(&received, &returned);
    while (true) {
      const auto [tag, ok] = Await(queue);
      if (tag == &returned) {
        if (!ok) break;
        Check(received, MessageAt(returned++));
        call->Read(&received, &returned);
      } else if (tag == &sent && absl::Now() < start + duration) {
        call->Write(Encode(MessageAt(sent++)), &sent);
      } else if (tag == &sent) {
        call->WritesDone(&context);
      }
    }
    Require(sent == returned && sent > 0, "messages were lost");
    const size_t samples = returned * message_bytes_ / kSampleBytes;
    return static_cast<double>(samples) / absl::ToDoubleSeconds(absl::Now() - start);
  }

 private:
  std::string_view MessageAt(size_t index) const {
    return std::string_view(pool_).substr(index % (pool_.size() / message_bytes_) * message_bytes_,
                                          message_bytes_);
  }

  grpc::ByteBuffer Encode(std::string_view bytes) {
    if (!copies_) {
      const grpc::Slice slice(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
      return {&slice, 1};
    }
    message_.Clear();
    message_.add_buffers()->assign(bytes);
    return Serialize(message_);
  }

  // Reads a byte of each page.
  void Check(grpc::ByteBuffer& received, std::string_view expected) {
    std::vector<grpc::Slice> slices;
    if (copies_) {
      Require(Traits::Deserialize(&received, &message_).ok(), "cannot parse");
      slices.emplace_back(message_.buffers(0).data(), message_.buffers(0).size(),
                          grpc::Slice::STATIC_SLICE);
    } else {
      Require(received.Dump(&slices).ok(), "cannot read");
    }
    size_t start = 0;
    for (const grpc::Slice& slice : slices) {
      for (size_t at = -start % kPage; at < slice.size(); at += kPage) {
        Require(static_cast<char>(slice.begin()[at]) == expected[start + at], "a byte changed");
      }
      start += slice.size();
    }
    Require(start == expected.size(), "a message changed size");
    received.Clear();
  }

  const bool copies_;
  const size_t message_bytes_;
  std::string pool_;
  v1::CollateRequest message_;
};

void Main(const std::vector<std::string>& arguments) {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started.
  mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 512 * kMiB);
  // NOLINTEND(concurrency-mt-unsafe)
  Require(arguments.size() == (arguments.size() > 1 && arguments[1] == "serve" ? 4 : 7),
          "see relay.cc for usage");
  Settings settings{arguments[2] == "copies"};
  if (arguments[3] == "ours") settings.arguments = TransportArguments(kLargestRequest);
  if (arguments[1] == "serve") Serve(settings);

  grpc::ChannelArguments channel;
  for (const auto& [name, value] : settings.arguments) channel.SetInt(name, value);
  channel.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  channel.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel(arguments[4], grpc::InsecureChannelCredentials(), channel));
  Driver driver(settings.copies, std::stoul(arguments[5]));
  driver.Run(stub, absl::Milliseconds(200));
  std::cout << driver.Run(stub, absl::Seconds(std::stod(arguments[6]))) << '\n';
}

}  // namespace
}  // namespace batchwire

int main(int argc, char** argv) { batchwire::Main({argv, argv + argc}); }
