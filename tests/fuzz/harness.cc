#include "tests/fuzz/harness.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/stubs/common.h>

#include <fstream>
#include <iostream>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/wire/envelope.h"

namespace batchwire::fuzz {
namespace {

bool explains = false;

}  // namespace

void Explain(absl::FunctionRef<std::string()> text) {
  if (explains) std::cerr << text() << '\n';
}

void Require(bool holds, absl::string_view promise) {
  if (holds) return;
  std::cerr << "BROKEN: " << promise << '\n';
  std::abort();
}

void RequireOk(const absl::Status& status, absl::string_view promise) {
  if (!status.ok()) Require(false, absl::StrCat(promise, ": ", status.ToString()));
}

std::vector<std::string> RandomInputs(size_t count, size_t size) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::string> inputs(count, std::string(size, '\0'));
  for (std::string& input : inputs) {
    for (char& byte : input) byte = static_cast<char>(random());
  }
  return inputs;
}

std::string Joined(const Rope& rope) {
  std::string bytes;
  for (const Buffer& piece : rope) absl::StrAppend(&bytes, piece.view());
  return bytes;
}

bool IsOneAlignedPiece(const Rope& rope) {
  return rope.size() == 1 && reinterpret_cast<uintptr_t>(rope[0].data()) % Buffer::kAlignment == 0;
}

std::string Canonical(const google::protobuf::MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream output(&stream);
    output.SetSerializationDeterministic(true);
    Require(message.SerializeToCodedStream(&output), "a message serializes");
  }
  return bytes;
}

Frame FrameOf(const std::string& message) {
  google::protobuf::io::ArrayInputStream input(message.data(), static_cast<int>(message.size()));
  FrameDecoder decoder;
  RequireOk(decoder.Add(input, message.size()), "a generated message decodes");
  return decoder.TakeFinished().value();
}

std::string MessageOf(const Frame& frame) { return Joined(EncodeFrame(frame, SIZE_MAX).front()); }

}  // namespace batchwire::fuzz

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  // It would report each string that isn't UTF-8.
  google::protobuf::SetLogHandler(nullptr);
#endif
  absl::string_view argument = *argc > 1 ? (*argv)[1] : "";
  batchwire::fuzz::explains = argument == "--explain";
  if (!absl::ConsumePrefix(&argument, "--seeds=")) return 0;
  for (int index = 0; const std::string& seed : batchwire::fuzz::Seeds()) {
    std::ofstream file(absl::StrCat(argument, "/seed-", index++), std::ios::binary);
    batchwire::fuzz::Require((file << seed).flush().good(), "the seeds' directory is writable");
  }
  std::_Exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  batchwire::fuzz::TestInput({data, size});
  return 0;
}
