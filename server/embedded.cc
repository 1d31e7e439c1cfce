#include "server/embedded.h"

#include <unistd.h>

#include "core/base/fork.h"
#include "core/wire/memory_stream.h"
#include "server/service.h"

namespace batchwire {
namespace {

std::shared_ptr<Service> StartService() {
  const auto memory_bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return {new Service({{.max_memory_bytes = memory_bytes, .expiry = absl::InfiniteDuration()}}),
          [process = ProcessMark()](const Service* service) {
            if (!process.IsInherited()) delete service;
          }};
}

}  // namespace

Connector EmbeddedServer() {
  return [own = StartService(),
          process = ProcessMark()](Method method) -> absl::StatusOr<std::unique_ptr<Stream>> {
    if (process.IsInherited() && method != Method::kCollate && method != Method::kListStrategies) {
      return absl::FailedPreconditionError(
          "this embedded server's sessions belong to the process that this one was forked from; "
          "to share a session between processes, give the client a server's address");
    }
    return StartMemoryCall(
        [service = process.IsInherited() ? StartService() : own, method](Stream& stream) {
          service->Serve(method, stream, kDefaultIdentity);
        });
  };
}

}  // namespace batchwire
