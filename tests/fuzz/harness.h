// What all fuzzers share. Beside libFuzzer's arguments they take, as their first:
//
//   --seeds=DIRECTORY  Writes the seeds there, and exits.
//   --explain          Prints what each input stands for, where its bytes don't show that.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "batchwire/v1/service.pb.h"
#include "core/wire/frame.h"

namespace batchwire::fuzz {

// Each fuzzer defines these two.
void TestInput(absl::string_view input);
std::vector<std::string> Seeds();

// Prints `text()` under --explain.
void Explain(absl::FunctionRef<std::string()> text);

// These abort on a broken promise, and libFuzzer then saves the input.
void Require(bool holds, absl::string_view promise);
void RequireOk(const absl::Status& status, absl::string_view promise);
template <typename T>
T RequireOk(absl::StatusOr<T> result, absl::string_view promise) {
  RequireOk(result.status(), promise);
  return *std::move(result);
}

// Reads an input as a series of decisions, a byte each. Past its end all bytes are 0.
class Choices {
 public:
  explicit Choices(absl::string_view input) : rest_(input) {}

  bool empty() const { return rest_.empty(); }

  // `limit` is from 1 to 256.
  int Below(size_t limit) {
    const absl::string_view byte = Bytes(1);
    return byte.empty() ? 0 : static_cast<int>(static_cast<uint8_t>(byte[0]) % limit);
  }
  // True for one byte in `count`, and never for 0.
  bool OneIn(int count) { return Below(count) == count - 1; }
  template <typename T>
  T Pick(std::initializer_list<T> options) {
    return options.begin()[Below(options.size())];
  }
  // Fewer at the end of the input.
  absl::string_view Bytes(size_t count) {
    const absl::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

 private:
  absl::string_view rest_;
};

// The same inputs on every call.
std::vector<std::string> RandomInputs(size_t count, size_t size);

std::string Joined(const Rope& rope);
bool IsOneAlignedPiece(const Rope& rope);
// Bytes that are equal only for equal messages, even those with maps.
std::string Canonical(const google::protobuf::MessageLite& message);
// A message that generated code has serialized, as its receiver gets it.
Frame FrameOf(const std::string& message);
// The one message that carries `frame`.
std::string MessageOf(const Frame& frame);

}  // namespace batchwire::fuzz
