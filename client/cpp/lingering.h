#pragma once

#include "client/cpp/link.h"

namespace batchwire {

// Keeps a finished producer's link until its call ends, or the process does, so that it can send
// its samples again if the server is restarted. Of over 256 such links the oldest is given up.
void Linger(Link::Pointer link);

}  // namespace batchwire
