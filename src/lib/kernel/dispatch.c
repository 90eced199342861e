/* Finds the kernels that this CPU can run. */
#include "lib/kernel/kernel.h"

#include <stdio.h>
#include <strings.h>

const struct kernel *kernel_at(size_t index) {
    if (index == 0)
        return &kernel_portable;
#if defined(__x86_64__)
    /* Every CPU with these also has the F16C and POPCNT that the kernels are built with. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                __builtin_cpu_supports("bmi2");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (index == 1 && avx2)
        return &kernel_avx2;
    if (index == 2 && avx512)
        return &kernel_avx512;
#elif defined(__aarch64__)
    if (index == 1)
        return &kernel_neon;
#endif
    return NULL;
}

const struct kernel *kernel_named(const char *name, struct error *error) {
    char names[64] = "reference";
    const struct kernel *kernel;
    for (size_t i = 0; (kernel = kernel_at(i)); i++) {
        if (name ? strcasecmp(name, kernel->name) == 0 : !kernel_at(i + 1))
            return kernel;
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, ", %s", kernel->name);
    }
    error_set(error, "--kernel: '%s' does not run on this CPU, which has %s", name, names);
    return NULL;
}
