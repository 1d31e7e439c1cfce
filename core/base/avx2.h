#pragma once

namespace batchwire {

#ifdef __x86_64__
[[gnu::target("avx2"), gnu::flatten]] auto CallCompiledForAvx2(auto loop) { return loop(); }
#endif

// Calls `loop`, compiled for AVX2 if the CPU has it. That came in 2013, but compilers don't assume
// it.
auto WithAvx2(auto loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return CallCompiledForAvx2(loop);
#endif
  return loop();
}

}  // namespace batchwire
