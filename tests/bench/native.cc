// Times the C++ client: `native_bench FILE`. The file has the requests of a Collate call, each
// after its size in four bytes. For each line "SECONDS [ADDRESS]" of input, this prints samples a
// second.

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <fstream>
#include <iostream>

#include "client/cpp/client.h"
#include "core/base/status_macros.h"
#include "core/wire/data_codec.h"
#include "core/wire/envelope.h"
#include "core/wire/spec_codec.h"

namespace batchwire {
namespace {

struct Recording {
  void Add(Frame frame) {
    v1::CollateRequest request;
    if (!request.ParseFromString(frame.header)) std::abort();
    if (request.has_spec()) {
      spec = DecodeSpec(request.spec()).value();
      return;
    }
    const Chunk& chunk =
        chunks.emplace_back(DecodeChunk(request.chunk(), std::move(frame), 0).value());
    for (size_t row = 0; row < chunk.num_samples; ++row) {
      Sample& sample = samples.emplace_back();
      for (const Column& column : chunk.columns) {
        const TensorView value = column[row];
        sample.Add(column.path, value.dtype, value.shape, value.data, value.size_bytes());
      }
      if (v1::Value value; !chunk.metadata.runs.empty() &&
                           value.ParseFromString(std::string(chunk.metadata[row].bytes())))
        sample.SetMetadata(value);
    }
  }

  Spec spec;
  std::vector<Chunk> chunks;
  std::vector<Sample> samples;
};

Recording Load(const char* path) {
  Recording recording;
  FrameDecoder decoder;
  std::ifstream file(path, std::ios::binary);
  for (int size = 0; file.read(reinterpret_cast<char*>(&size), sizeof(size));) {
    std::string message(size, '\0');
    file.read(message.data(), size);
    google::protobuf::io::ArrayInputStream input(message.data(), size);
    if (!decoder.Add(input, size).ok()) std::abort();
    if (std::optional<Frame> frame = decoder.TakeFinished()) recording.Add(*std::move(frame));
  }
  return recording;
}

double Rate(absl::Duration duration, absl::FunctionRef<Batch()> next) {
  const auto rate_for = [&](absl::Duration time) {
    size_t count = 0;
    const absl::Time start = absl::Now();
    while (absl::Now() < start + time) {
      const Batch batch = next();
      const Buffer& first = batch.outputs[0].values.buffer;
      for (size_t at = 0; at < first.size(); at += 4096)
        std::ignore = std::byte{static_cast<const volatile std::byte&>(first.data()[at])};
      count += batch.num_samples;
    }
    return static_cast<double>(count) / absl::ToDoubleSeconds(absl::Now() - start);
  };
  rate_for(duration / 5);
  return rate_for(duration);
}

double Measure(const Recording& recording, absl::Duration duration, const std::string& address) {
  const absl::Span<const Sample> samples = recording.samples;
  if (address.empty()) {
    const size_t size = *recording.spec.batch_size;
    size_t first = 0;
    return Rate(duration, [&] {
      first = (first + size) % samples.size();
      return Collate(samples.subspan(first, size), recording.spec.strategy).value();
    });
  }
  const Feed feed = [&](SampleWriter& writer) {
    while (true) {
      for (const Sample& sample : samples) BW_RETURN_IF_ERROR(writer.Send(sample));
    }
  };
  const auto batches = Client(address).Batches(feed, recording.spec).value();
  return Rate(duration, [&] { return batches->Next().value().value(); });
}

}  // namespace
}  // namespace batchwire

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const batchwire::Recording recording = batchwire::Load(argv[1]);
  std::cout << "ready\n" << std::flush;
  std::string address;
  for (double seconds = 0; std::cin >> seconds && std::getline(std::cin, address);) {
    std::cout << batchwire::Measure(recording, absl::Seconds(seconds), address.erase(0, 1)) << '\n'
              << std::flush;
  }
}
