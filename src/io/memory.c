#include "io/memory.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void lower(struct memory_limit *limit, double bytes, const char *set_by) {
    if (bytes > 0 && bytes < limit->bytes)
        *limit = (struct memory_limit){bytes, set_by};
}

static void lower_to_rlimit(struct memory_limit *limit, int resource, const char *set_by) {
    struct rlimit value;
    if (getrlimit(resource, &value) == 0 && value.rlim_cur != RLIM_INFINITY)
        lower(limit, (double)value.rlim_cur, set_by);
}

/* The limits of a group's ancestors apply too. Going up to the root also finds the limit in a
 * container, where the group itself is mounted as the root. "max", for no limit, is read as 0. */
static void lower_to_group(struct memory_limit *limit, const char *mount, char *group,
                           const char *name) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX], text[32];
        *end = 0;
        snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
        FILE *file = fopen(path, "r");
        if (!file)
            continue;
        if (fgets(text, sizeof text, file))
            lower(limit, (double)strtoull(text, NULL, 10), "its control group");
        fclose(file);
    }
}

/* A line of /proc/self/cgroup is ID:CONTROLLERS:GROUP. That of cgroups v2 lists no controller. */
static void lower_to_groups(struct memory_limit *limit) {
    FILE *file = fopen("/proc/self/cgroup", "r");
    if (!file)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (group && !*controllers)
            lower_to_group(limit, "/sys/fs/cgroup", group, "memory.max");
        else if (group && strstr(controllers, "memory"))
            lower_to_group(limit, "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
    }
    fclose(file);
}

struct memory_limit memory_limit(void) {
    struct memory_limit limit = {INFINITY, ""};
    lower(&limit, (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE), "the machine");
    lower_to_rlimit(&limit, RLIMIT_AS, "ulimit -v");
    lower_to_rlimit(&limit, RLIMIT_DATA, "ulimit -d");
    lower_to_groups(&limit);
    return limit;
}
