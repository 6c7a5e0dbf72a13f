#include "config/help.h"

#include "config/names.h"

enum { HELP_COLUMN = 30 };

static void help_write_setting(const Setting *setting, Buffer *out) {
    size_t start = out->size;
    buffer_printf(out, "  ");
    if (setting->short_flag) buffer_printf(out, "%s, ", setting->short_flag);
    buffer_printf(out, "%s", setting->flag);
    if (setting->value_name) buffer_printf(out, " %s", setting->value_name);
    int width = (int)(out->size - start);
    if (width >= HELP_COLUMN) {
        buffer_printf(out, "\n");
        width = 0;
    }
    buffer_printf(out, "%*s%s", HELP_COLUMN - width, "", setting->help);
    if (setting->default_value) buffer_printf(out, " (default %s)", setting->default_value);
    buffer_printf(out, "\n");
}

static void help_write_general(Buffer *out) {
    buffer_printf(out, "pagoda, an OpenAI-compatible inference server\n\n"
                       "Usage: pagoda [COMMAND] [FLAGS]\n\n");
    for (Command command = COMMAND_SERVE; command < COMMAND_COUNT; command++)
        buffer_printf(out, "  %-10s%s\n", COMMANDS[command].name, COMMANDS[command].help);
    buffer_printf(out, "  %-10s%s\n", "help", "Print this, or the flags of a command");
    buffer_printf(out, "\nFlags without a command mean 'serve'.\n"
                       "'pagoda help COMMAND' lists a command's flags. "
                       "'pagoda --version' prints the version.\n");
}

void help_write(Command command, Buffer *out) {
    if (command == COMMAND_NONE) {
        help_write_general(out);
        return;
    }
    buffer_printf(out, "%s.\n\nUsage: pagoda %s%s\n", COMMANDS[command].help,
                  COMMANDS[command].name, COMMANDS[command].arguments);
    if (COMMANDS[command].note) buffer_printf(out, "%s", COMMANDS[command].note);
    const Setting *example = NULL;
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (!setting_applies(setting, command)) continue;
        if (!example) {
            example = setting;
            buffer_printf(out, "\n");
        }
        help_write_setting(setting, out);
    }
    if (!example) return;
    char variable[SETTING_VARIABLE_SIZE];
    names_variable(example, variable);
    buffer_printf(out, "\nEach flag is also a variable, as %s is for %s. The flag wins.\n",
                  variable, example->flag);
}
