/* Included before src/kernel/dispatch.c, so that it finds AVX-512 on any CPU. */
#ifndef TESTS_SIMDE_CPU_H
#define TESTS_SIMDE_CPU_H

#define __builtin_cpu_supports(feature)                                                            \
    (__builtin_strncmp(feature, "avx512", 6) == 0 || __builtin_cpu_supports(feature))

#endif
