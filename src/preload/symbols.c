/* Finds llama.cpp's own functions, and hands ours to programs that look them up with dlsym. */
#include "preload/preload.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

typedef void *lookup_function(void *handle, const char *name);

static const struct symbol {
    const char *name;
    size_t offset;
    any_function *ours;
} symbols[] = {
#define WITH_OURS(type, name, parameters)                                                          \
    {"llama_" #name, offsetof(struct llama, name), (any_function *)llama_##name},
#define WITHOUT(type, name, parameters) {"llama_" #name, offsetof(struct llama, name), NULL},
    INTERCEPTED(WITH_OURS) ONLY_CALLED(WITHOUT)};

static struct llama functions;

#ifdef __GLIBC__
static void *address_of_ours(const struct symbol *symbol) {
    void *address;
    return *(void **)memcpy((void *)&address, (const void *)&symbol->ours, sizeof address);
}

static lookup_function *real_dlsym(void) {
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5", "GLIBC_2.27"};
    static lookup_function *_Atomic known;
    for (size_t i = 0; !known && i < COUNT_OF(versions); i++)
        known = __extension__(lookup_function *) dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    return known;
}

__attribute__((noinline)) static void *look_up_llama(void *handle, const char *name) {
    void *found = real_dlsym()(handle, name);
    for (const struct symbol *symbol = symbols; found && symbol->ours; symbol++) {
        if (strcmp(name, symbol->name) != 0)
            continue;
        bool is_real = !memcmp((const char *)real() + symbol->offset, (void *)&found, sizeof found);
        return is_real ? address_of_ours(symbol) : found;
    }
    return found;
}

/* Python's ctypes asks the library's own handle, which a preloaded library does not precede.
 * The real dlsym must be reached by a tail call: RTLD_NEXT depends on the return address. */
__attribute__((visibility("default"))) void *dlsym(void *restrict handle,
                                                   const char *restrict name) {
    if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && strncmp(name, "llama_", 6) == 0)
        return look_up_llama(handle, name);
    return real_dlsym()(handle, name);
}
#else
static lookup_function *real_dlsym(void) {
    return dlsym;
}
#endif

struct object_search {
    size_t skip;
    char path[PATH_MAX];
};

static int name_object(struct dl_phdr_info *info, size_t size, void *context) {
    struct object_search *search = context;
    (void)size;
    snprintf(search->path, sizeof search->path, "%s", info->dlpi_name ? info->dlpi_name : "");
    return search->skip-- == 0;
}

static bool is_ours(const void *address) {
    Dl_info its, ours;
    return dladdr(address, &its) && dladdr(&functions, &ours) && its.dli_fbase == ours.dli_fbase;
}

/* RTLD_NEXT misses a library that was opened with RTLD_LOCAL. Its handle is never closed. */
static void *library_of(const char *name) {
    if (real_dlsym()(RTLD_NEXT, name))
        return RTLD_NEXT;
    struct object_search search;
    for (size_t i = 1; search.skip = i, dl_iterate_phdr(name_object, &search); i++) {
        void *handle = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        void *found = handle ? real_dlsym()(handle, name) : NULL;
        if (found && !is_ours(found))
            return handle;
        if (handle)
            dlclose(handle);
    }
    return NULL;
}

any_function *real_function(const char *name) {
    void *library = library_of(name);
    return library ? __extension__(any_function *) real_dlsym()(library, name) : NULL;
}

static void find_functions(void) {
    void *library = NULL;
    for (const struct symbol *symbol = symbols; !library && symbol->ours; symbol++)
        library = library_of(symbol->name);
    for (size_t i = 0; library && i < COUNT_OF(symbols); i++) {
        void *found = real_dlsym()(library, symbols[i].name);
        memcpy((char *)&functions + symbols[i].offset, (void *)&found, sizeof found);
    }
    dlerror();
    process.tally->saw_library = true;
}

const struct llama *real(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    process_start();
    pthread_once(&once, find_functions);
    return &functions;
}
