// The command lines of the commands that are a server's clients.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cpp/client_options.h"

namespace batchwire {

struct ClientFlags {
  std::string address = "127.0.0.1:50051";
  ClientOptions options;
  bool json = false;
};

struct CommandFlag {
  const char* name;
  // Null for a switch.
  const char* example;
  // Returns whether the value is good.
  std::function<bool(const char*)> parse;
};

// The first of `arguments` is the command's name. `flags` are its own.
absl::StatusOr<ClientFlags> ParseClientFlags(absl::Span<char* const> arguments,
                                             std::vector<CommandFlag> flags);

// A few lines for each flag.
std::string DescribeClientFlags();

}  // namespace batchwire
