/* --help, and the shells' completions. */
#include "cli/cli.h"
#include "cli/print.h"

#include <ctype.h>
#include <string.h>

enum { HELP_COLUMN = 30, HELP_WIDTH = 80 };

void help_usage(FILE *out) {
    const struct command *command = options.command;
    const char *program = options.program;
    if (*command->name) {
        fprintf(out, "Usage: %s %s %s\n  %s\n", program, command->name, command->usage,
                command->summary);
        return;
    }
    fprintf(out, "Usage: %s %s    %s\n       %s COMMAND %s\n\nCommands:\n", program, command->usage,
            command->summary, program, command->usage);
    for (size_t i = 1; (command = options.commands[i]); i++)
        fprintf(out, "  %-9s%s\n", command->name, command->summary);
    fprintf(out, "\nExample: echo '2 1 0.5 0 -1' | %s --top-p 0.9 --temp 0.8 --seed 42\n", program);
}

/* A line for each engine: its bare name, what that means, and its oldest version. */
static void print_engines(void) {
    const struct engine *oldest;
    for (size_t i = 0; (oldest = engine_at(i)); i += (size_t)(engine_newest(oldest) - oldest) + 1) {
        const struct engine *newest = engine_newest(oldest);
        int length = (int)strcspn(oldest->name, "@");
        printf("%*s%.*s, which is %s", HELP_COLUMN + 2, "", length, oldest->name,
               newest->name + length);
        printf(oldest == newest ? "\n" : "; others from %s\n", oldest->name + length);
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

void help_print(void) {
    struct option_list list;
    command_options(options.command, &list);
    help_usage(stdout);
    int column = 0; /* in a line of names alone, which is all that the shared options get */
    for (size_t i = 0; i < list.count && !list.at[i].means; i++) {
        const struct listed_option *option = &list.at[i];
        bool is_brief = !options.help_all && strcmp(option->heading, "Options") != 0;
        if (i == 0 || strcmp(option->heading, option[-1].heading) != 0)
            column = printf(is_brief ? "\n%s:" : "\n%s:\n", option->heading);
        if (!is_brief) {
            print_option(&option->info);
            continue;
        }
        if (column + (int)strlen(option->info.name) + 3 > HELP_WIDTH)
            column = printf("\n ");
        column += printf(" --%s", option->info.name);
    }
    const char *name = options.command->name, *program = options.program;
    printf("%s\nThe manual: man %s%s%s. The guide: man %s-guide.\n",
           options.help_all ? "" : "\n\n--help-all describes all of these.", program,
           *name ? "-" : "", name, program);
}

/* Completion scripts for bash, zsh and fish, made from the tables of options. */

static bool takes_file(const struct option_info *info) {
    return strncmp(info->argument, "FILE", 4) == 0 || strcmp(info->argument, "PATH") == 0 ||
           strcmp(info->argument, "DIR") == 0;
}

/* The words that an argument such as "f32|f16" or "E|auto" may be; capitals are placeholders. */
static void print_choices(const struct option_info *info) {
    const struct engine *engine;
    for (size_t i = 0; strcmp(info->argument, "ENGINE") == 0 && (engine = engine_at(i)); i++) {
        printf("%s%s", i ? " " : "", engine->name);
        if (engine == engine_newest(engine))
            printf(" %.*s", (int)strcspn(engine->name, "@"), engine->name);
    }
    const char *separator = "";
    for (const char *word = info->argument; *word;) {
        int length = (int)strcspn(word, "|");
        if (!isupper((unsigned char)*word)) {
            printf("%s%.*s", separator, length, word);
            separator = " ";
        }
        word += length + (word[length] == '|');
    }
}

static void print_command_names(void) {
    for (size_t i = 1; options.commands[i]; i++)
        printf("%s%s", i > 1 ? " " : "", options.commands[i]->name);
}

/* Plain sampling goes last, as the branch of a `case` that matches anything. */
static void each_command(void (*print)(const struct command *, const struct option_list *,
                                       const char *),
                         const char *program) {
    struct option_list list;
    for (size_t i = 1;; i++) {
        const struct command *command =
            options.commands[i] ? options.commands[i] : options.commands[0];
        command_options(command, &list);
        print(command, &list, program);
        if (!options.commands[i])
            return;
    }
}

static void bash_command(const struct command *command, const struct option_list *list,
                         const char *program) {
    (void)program;
    printf("    %s)\n        case $3 in\n", *command->name ? command->name : "*");
    for (const struct listed_option *option = list->at; option < list->at + list->count; option++) {
        const struct option_info *info = &option->info;
        if (!info->argument || takes_file(info))
            continue;
        printf("        --%s%s%.1s) values='", info->name, info->letter ? "|-" : "", &info->letter);
        print_choices(info);
        puts("' ;;");
    }
    printf("        esac\n        flags='");
    for (size_t i = 0; i < list->count; i++)
        printf("%s--%s", i ? " " : "", list->at[i].info.name);
    puts("' ;;");
}

static void bash_script(const char *program) {
    /* bash splits --flag=value into three words. */
    puts("_logit_sample() {\n    local flags values=FILES\n"
         "    [[ $3 != = ]] || set -- \"$1\" \"$2\" \"${COMP_WORDS[COMP_CWORD - 2]}\"\n"
         "    case ${COMP_WORDS[1]} in");
    each_command(bash_command, program);
    printf("    esac\n"
           "    if [[ $values != FILES ]]; then\n"
           "        mapfile -t COMPREPLY < <(compgen -W \"$values\" -- \"$2\")\n"
           "    elif [[ $2 == -* ]]; then\n"
           "        mapfile -t COMPREPLY < <(compgen -W \"$flags\" -- \"$2\")\n"
           "    else\n"
           "        mapfile -t COMPREPLY < <(compgen -f -- \"$2\"\n"
           "            ((COMP_CWORD == 1)) && compgen -W '");
    print_command_names();
    printf("' -- \"$2\")\n    fi\n}\ncomplete -o filenames -F _logit_sample ");
    text_shell(stdout, program);
    putchar('\n');
}

/* Inside single quotes. `special` are the characters that take a backslash there. */
static void print_help_text(const char *text, const char *special, const char *quote) {
    for (; *text; text++) {
        if (*text == '\'')
            fputs(quote, stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void zsh_option(const struct option_info *info, bool by_letter) {
    if (by_letter)
        printf("        '*-%c%s[", info->letter, info->argument ? "+" : "");
    else
        printf("        '*--%s%s[", info->name, info->argument ? "=" : "");
    print_help_text(info->help, "[]:\\", "'\\''");
    putchar(']');
    if (info->argument && takes_file(info)) {
        fputs(":file:_files", stdout);
    } else if (info->argument) {
        fputs(":value:(", stdout);
        print_choices(info);
        putchar(')');
    }
    puts("' \\");
}

static void zsh_command(const struct command *command, const struct option_list *list,
                        const char *program) {
    (void)program;
    if (*command->name) {
        printf("%s)\n    shift words && ((CURRENT--))\n", command->name);
    } else {
        printf("*)\n    ((CURRENT == 2)) && compadd ");
        print_command_names();
        putchar('\n');
    }
    puts("    _arguments -s \\");
    for (size_t i = 0; i < list->count; i++) {
        zsh_option(&list->at[i].info, false);
        if (list->at[i].info.letter)
            zsh_option(&list->at[i].info, true);
    }
    puts("        '*:file:_files' ;;");
}

static void zsh_script(const char *program) {
    printf("#compdef %s\ncase ${${words[1,CURRENT-1]}[2]} in\n", program);
    each_command(zsh_command, program);
    puts("esac");
}

static void fish_start(const char *program) {
    fputs("complete -c ", stdout);
    text_shell(stdout, program);
}

static void fish_end(const char *help) {
    fputs(" -d '", stdout);
    print_help_text(help, "\\", "\\'");
    puts("'");
}

static void fish_command(const struct command *command, const struct option_list *list,
                         const char *program) {
    if (*command->name) {
        fish_start(program);
        printf(" -n __fish_use_subcommand -a %s", command->name);
        fish_end(command->summary);
    }
    for (size_t i = 0; i < list->count; i++) {
        const struct option_info *info = &list->at[i].info;
        fish_start(program);
        printf(" -n '%s__fish_seen_subcommand_from %s", *command->name ? "" : "not ",
               command->name);
        if (!*command->name)
            print_command_names();
        printf("' -l %s%s%.1s", info->name, info->letter ? " -s " : "", &info->letter);
        if (info->argument && takes_file(info)) {
            fputs(" -r", stdout);
        } else if (info->argument) {
            fputs(" -x -a '", stdout);
            print_choices(info);
            putchar('\'');
        }
        fish_end(info->help);
    }
}

void help_completions(int shell) {
    enum { BASH, ZSH };
    if (shell == BASH)
        bash_script(options.program);
    else if (shell == ZSH)
        zsh_script(options.program);
    else
        each_command(fish_command, options.program);
}
