#pragma once

#include <string>

#include "batchwire/v1/session.pb.h"

namespace batchwire {

// A heading, a line for each session, and then the errors of those that failed. Whatever the
// locale can't print is escaped, so the result is safe to send to a terminal.
std::string SessionTable(const v1::ListSessionsResponse& list);

// The same escaping, for any text that a server or its clients chose.
std::string Printable(const std::string& text);

}  // namespace batchwire
