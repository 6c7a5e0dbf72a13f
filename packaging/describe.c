// describe 1|bash|zsh|fish: prints the man page or a shell's completion, from the settings table.
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/version.h"
#include "config/names.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared
#define FOR_COMMANDS(command)                                                                      \
    for (Command command = COMMAND_SERVE; (command) < COMMAND_COUNT; (command)++)
#define FOR_SETTINGS(setting)                                                                      \
    for (const Setting *setting = SETTINGS; (setting) < SETTINGS + SETTING_COUNT; (setting)++)
// NOLINTEND(bugprone-macro-parentheses)

// With a backslash before each of `marks`.
static void print_escaped(const char *text, const char *marks) {
    for (; *text; text++) printf(strchr(marks, *text) ? "\\%c" : "%c", *text);
}

// The words that may follow a flag, with spaces between. False if it takes no such list.
static bool print_choices(const Setting *setting, const char *before, const char *after) {
    if (!setting->value_name || !strchr(setting->value_name, '|')) return false;
    fputs(before, stdout);
    for (const char *at = setting->value_name; *at; at++) putchar(*at == '|' ? ' ' : *at);
    fputs(after, stdout);
    return true;
}

// ---- The man page ----

static void print_roff(const char *before, const char *text, const char *after) {
    fputs(before, stdout);
    print_escaped(text, "-");
    fputs(after, stdout);
}

static void print_manual_setting(const Setting *setting) {
    char variable[SETTING_VARIABLE_SIZE];
    names_variable(setting, variable);
    puts(".TP");
    if (setting->short_flag) print_roff("\\fB", setting->short_flag, "\\fR, ");
    print_roff("\\fB", setting->flag, "\\fR");
    if (setting->value_name) print_roff(" \\fI", setting->value_name, "\\fR");
    print_roff("\n\\&", setting->help, ".\n");
    if (setting->default_value) print_roff("The default is ", setting->default_value, ".\n");
    printf(".br\n%s; for", variable);
    FOR_COMMANDS(command) {
        if (setting_applies(setting, command)) printf(" \\fB%s\\fR", COMMANDS[command].name);
    }
    putchar('\n');
}

static void print_manual(void) {
    puts(
        ".TH PAGODA 1 \"\" \"pagoda " PAGODA_VERSION
        "\"\n.nh\n.ad l\n.SH NAME\npagoda \\- an OpenAI-compatible inference server\n.SH SYNOPSIS");
    FOR_COMMANDS(command) {
        printf(".TP\n\\fBpagoda %s\\fR", COMMANDS[command].name);
        print_roff("", COMMANDS[command].arguments, "\n");
        print_roff("", COMMANDS[command].help, ".\n");
        if (COMMANDS[command].note) print_roff("", COMMANDS[command].note, "");
    }
    puts(".TP\n\\fBpagoda help\\fR [COMMAND]\nList the commands, or the flags of one.");
    puts(".TP\n\\fBpagoda \\-\\-version\\fR\nPrint the version.\n.SH OPTIONS\n"
         "Flags without a command mean \\fBserve\\fR. Each flag is also a variable and, without "
         "its dashes, a key of the settings file. "
         "A flag beats the variable, which beats the file. \\fBserve\\fR also reads "
         "llama\\-server's "
         "LLAMA_ARG_* and LLAMA_API_KEY, VLLM_API_KEY, and with no model some of Ollama's "
         "variables.");
    FOR_SETTINGS(setting) print_manual_setting(setting);
    puts(".SH SIGNALS\nSIGTERM lets requests finish, and SIGINT does not. SIGHUP reads the "
         "settings again.\n"
         ".SH EXIT STATUS\n0 on success, 1 on a failure, and 2 for a mistake in the command line.\n"
         ".SH SEE ALSO\nThe manual starts at share/doc/pagoda/README.md, under the same prefix as "
         "this page.");
}

// ---- Completions ----

// Whether the command's model may be a path.
static bool takes_path(Command command) {
    return command == COMMAND_SERVE || command == COMMAND_RUN;
}

static void print_bash(void) {
    puts("_pagoda() {\n    local words= command=${COMP_WORDS[1]}\n    [[ $command == -* ]] && "
         "command=serve\n    case $3 in");
    FOR_SETTINGS(setting) {
        if (!setting->value_name) continue;
        printf("    %s%s%s) ", setting->flag, setting->short_flag ? "|" : "",
               setting->short_flag ?: "");
        if (!print_choices(setting, "words='", "' ;;\n"))
            puts(setting->is_path ? "compopt -o default; return ;;" : "return ;;");
    }
    puts("    *) case $command in");
    FOR_COMMANDS(command) {
        const CommandInfo *info = &COMMANDS[command];
        printf("        %s%s%s) ", info->name, info->short_name ? "|" : "", info->short_name ?: "");
        if (takes_path(command)) fputs("compopt -o default; ", stdout);
        fputs("words='--help", stdout);
        FOR_SETTINGS(setting) {
            if (setting_applies(setting, command))
                printf(" %s %s", setting->flag, setting->short_flag ?: "");
        }
        puts("' ;;");
    }
    printf("        esac\n        [[ $COMP_CWORD == 1 || $3 == help ]] && words+=' --version help");
    FOR_COMMANDS(command) printf(" %s", COMMANDS[command].name);
    puts("' ;;\n    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- "
         "\"$2\")\n}\ncomplete -F _pagoda pagoda");
}

static void print_zsh_flag(const Setting *setting, const char *flag) {
    printf(" \\\n    \"*%s[", flag);
    print_escaped(setting->help, "`$\"[]");
    putchar(']');
    if (setting->value_name && !print_choices(setting, ":value:(", ")"))
        printf(":value:%s", setting->is_path ? "_files" : " ");
    putchar('"');
}

static void print_zsh(void) {
    printf("#compdef pagoda\nif (( CURRENT == 2 )); then\n    compadd -- --help --version help");
    FOR_COMMANDS(command) printf(" %s", COMMANDS[command].name);
    puts("\n    return\nfi\nlocal command=serve\nif [[ $words[2] != -* ]]; then\n    "
         "command=$words[2]\n    shift words\n    (( CURRENT-- ))\nfi\ncase $command in");
    FOR_COMMANDS(command) {
        const CommandInfo *info = &COMMANDS[command];
        printf("%s%s%s) _arguments --help", info->name, info->short_name ? "|" : "",
               info->short_name ?: "");
        if (takes_path(command)) fputs(" '*:model:_files'", stdout);
        FOR_SETTINGS(setting) {
            if (!setting_applies(setting, command)) continue;
            print_zsh_flag(setting, setting->flag);
            if (setting->short_flag) print_zsh_flag(setting, setting->short_flag);
        }
        puts(" ;;");
    }
    puts("esac");
}

static void print_fish_help(const char *help) {
    printf(" -d '");
    print_escaped(help, "'");
    puts("'");
}

static void print_fish(void) {
    puts("complete -c pagoda -f -l help\ncomplete -c pagoda -f -n __fish_use_subcommand -a help");
    FOR_COMMANDS(command) {
        printf("complete -c pagoda -f -n __fish_use_subcommand -a %s", COMMANDS[command].name);
        print_fish_help(COMMANDS[command].help);
        if (takes_path(command))
            printf("complete -c pagoda -F -n '__fish_seen_subcommand_from %s'\n",
                   COMMANDS[command].name);
        FOR_SETTINGS(setting) {
            if (!setting_applies(setting, command)) continue;
            printf("complete -c pagoda -n '__fish_seen_subcommand_from %s' -l %s",
                   COMMANDS[command].name, setting->flag + 2);
            if (setting->short_flag) printf(" -o %s", setting->short_flag + 1);
            if (setting->value_name) fputs(setting->is_path ? " -rF" : " -x", stdout);
            print_choices(setting, " -a '", "'");
            print_fish_help(setting->help);
        }
    }
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*print)(void);
    } KINDS[] = {
        {"1", print_manual}, {"bash", print_bash}, {"zsh", print_zsh}, {"fish", print_fish}};
    for (size_t i = 0; count == 2 && i < COUNT_OF(KINDS); i++) {
        if (strcmp(arguments[1], KINDS[i].name) != 0) continue;
        KINDS[i].print();
        return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    fputs("usage: describe 1|bash|zsh|fish\n", stderr);
    return EXIT_FAILURE;
}
