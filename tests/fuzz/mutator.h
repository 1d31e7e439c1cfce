#pragma once

#include <google/protobuf/message.h>

#include <random>

namespace batchwire::fuzz {

// Sets, adds, copies or removes one value somewhere in `message`. Changing its serialized bytes
// instead would mostly break the lengths of the messages around them.
void Mutate(google::protobuf::Message& message, std::minstd_rand& random);

}  // namespace batchwire::fuzz
