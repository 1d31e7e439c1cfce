#pragma once

#include <google/protobuf/message.h>

#include <random>

#include "tests/fuzz/harness.h"

extern "C" size_t LLVMFuzzerMutate(void* data, size_t size, size_t max_size);

namespace batchwire::fuzz {

// Sets, adds, copies or removes one value somewhere in `message`. Changing its serialized bytes
// instead would mostly break the lengths of the messages around them.
void Mutate(google::protobuf::Message& message, std::minstd_rand& random);

// For an input of one byte and then a message. Returns its new size, or 0 if it doesn't parse or
// would grow too large.
template <typename Message>
size_t MutateAs(char* data, size_t size, size_t max_size, std::minstd_rand& random) {
  Message message;
  if (!message.ParseFromArray(data + 1, static_cast<int>(size - 1))) return 0;
  for (size_t count = 1 + random() % 2; count > 0; --count) Mutate(message, random);
  const std::string bytes = Canonical(message);
  return bytes.size() < max_size ? 1 + bytes.copy(data + 1, bytes.size()) : 0;
}

}  // namespace batchwire::fuzz
