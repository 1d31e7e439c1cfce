// The service's methods. service.proto describes each.
#pragma once

#include <cstdint>

// Calls `X` with the name of each method that has one request and one response.
#define BW_UNARY_METHODS(X) \
  X(CreateSession)          \
  X(GetSession) X(ListSessions) X(FinishSession) X(AbortSession) X(DeleteSession) X(ListStrategies)

namespace batchwire {

enum class Method : uint8_t {
  kCollate,
  kProduce,
  kConsume,
#define BW_ENUMERATOR(Name) k##Name,
  BW_UNARY_METHODS(BW_ENUMERATOR)
#undef BW_ENUMERATOR
};

inline bool IsStreaming(Method method) { return method <= Method::kConsume; }

inline const char* MethodName(Method method) {
#define BW_NAME(Name) #Name,
  static constexpr const char* kNames[] = {"Collate", "Produce", "Consume",
                                           BW_UNARY_METHODS(BW_NAME)};
#undef BW_NAME
  return kNames[static_cast<int>(method)];
}

}  // namespace batchwire
