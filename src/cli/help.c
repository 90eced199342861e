#include "cli/help.h"

#include "engine/engine.h"

#include <string.h>

enum { HELP_COLUMN = 30 };

void help_usage(FILE *out, const struct arguments *arguments) {
    const struct command *command = arguments->command;
    const char *program = arguments->program;
    if (*command->name) {
        fprintf(out, "Usage: %s %s %s\n  %s\n", program, command->name, command->usage,
                command->summary);
        return;
    }
    fprintf(out, "Usage: %s %s    %s\n       %s COMMAND %s\n\nCommands:\n", program, command->usage,
            command->summary, program, command->usage);
    for (size_t i = 1; (command = command_at(i)); i++)
        fprintf(out, "  %-9s%s\n", command->name, command->summary);
    fprintf(out, "\nExample: echo '2 1 0.5 0 -1' | %s --top-p 0.9 --temp 0.8 --seed 42\n", program);
}

/* A line for each engine, with its oldest and newest versions. */
static void print_engines(void) {
    const struct engine *engine;
    for (size_t i = 0; (engine = engine_at(i)); i++) {
        const struct engine *bare = engine_bare(engine);
        bool last = !engine_at(i + 1) || engine_bare(engine_at(i + 1)) != bare;
        if (engine == bare)
            printf("%*s%s", HELP_COLUMN + 2, "", engine->name);
        else if (engine == bare->versions)
            printf(", %s", engine->name);
        else if (last)
            printf(" to %s", strchr(engine->name, '@'));
        if (last)
            putchar('\n');
    }
}

static void print_option(const struct option_info *info) {
    int width = info->letter ? printf("  -%c, ", info->letter) : printf("      ");
    width += printf("--%s%s%s", info->name, info->argument ? " " : "",
                    info->argument ? info->argument : "");
    if (width > HELP_COLUMN - 2) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", info->help);
    if (info->argument && strcmp(info->argument, "ENGINE") == 0)
        print_engines();
}

void help_print(const struct arguments *arguments) {
    struct option_list list;
    command_options(arguments->command, &list);
    help_usage(stdout, arguments);
    for (size_t i = 0; i < list.count && !list.at[i].means; i++) {
        if (i == 0 || strcmp(list.at[i].heading, list.at[i - 1].heading) != 0)
            printf("\n%s:\n", list.at[i].heading);
        print_option(&list.at[i].info);
    }
    const char *name = arguments->command->name;
    printf("\nThe manual: man %s%s%s\n", arguments->program, *name ? "-" : "", name);
}
