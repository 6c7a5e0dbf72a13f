#include "config/command_line.h"

#include <unistd.h>

#include "base/common.h"
#include "config/given.h"
#include "config/names.h"
#include "config/variables.h"
#include "config/vllm_flags.h"

// ---- Arguments ----

// The arguments that are still to be read.
typedef struct {
    char *const *next, *const *end;
    const char *value; // what followed the last flag's '=', or NULL
} Arguments;

static const char *arguments_take_value(Arguments *arguments) {
    if (arguments->value) return arguments->value;
    return arguments->next < arguments->end ? *arguments->next++ : "";
}

static bool arguments_have_value(const Arguments *arguments) {
    return arguments->next < arguments->end && **arguments->next != '-';
}

// As in llama-server, --top_p is --top-p.
static Text arguments_take_flag(Arguments *arguments, char flag[MAX_FLAG_SIZE]) {
    const char *argument = *arguments->next++;
    size_t size = strcspn(argument, "=");
    arguments->value = argument[size] ? argument + size + 1 : NULL;
    size = MIN(size, MAX_FLAG_SIZE);
    for (size_t i = 0; i < size; i++) flag[i] = (char)(argument[i] == '_' ? '-' : argument[i]);
    return (Text){flag, size};
}

// ---- Flags ----

// `keys` is what followed a dot in the flag, as in --hf-overrides.rope_theta, or else empty.
static bool settings_read_peer_flag(Settings *settings, const char *peer, const PeerFlag *row,
                                    Text flag, Text keys, Arguments *arguments, Error *error) {
    bool has_value = arguments->value || row->arity == PEER_VALUE || row->arity == PEER_VALUES ||
                     (row->arity == PEER_OPTIONAL_VALUE && arguments_have_value(arguments));
    const char *value = has_value ? arguments_take_value(arguments) : "";
    if (has_value && !*value)
        return error_set(error, ERROR_INVALID, "%.*s needs a value", TEXT_ARGS(flag));
    if (keys.size) value = vllm_flag_nest(keys, value, &settings->strings);
    while (value && row->arity == PEER_VALUES && arguments_have_value(arguments)) {
        const char *next = *arguments->next++;
        // A function reads one value at a time. A setting takes a list with commas.
        if (row->translate && !peer_flag_apply(peer, row, flag, value, settings, error))
            return false;
        value = row->translate ? next : arena_printf(&settings->strings, "%s,%s", value, next);
    }
    return value ? peer_flag_apply(peer, row, flag, value, settings, error) : error_memory(error);
}

// Reads one flag with its value.
static bool settings_read_flag(Settings *settings, Arguments *arguments, Error *error) {
    char spelling[MAX_FLAG_SIZE];
    Text keys = {*arguments->next, strcspn(*arguments->next, "=")};
    text_take_until(&keys, '.');
    Text flag = arguments_take_flag(arguments, spelling);
    Arguments ahead = *arguments;
    const PeerFlag *row = settings->command == COMMAND_SERVE
                              ? vllm_flag_find(flag, arguments_take_value(&ahead))
                              : NULL;
    if (row)
        return settings_read_peer_flag(settings, VLLM, row, text_take_until(&flag, '.'), keys,
                                       arguments, error);
    Meaning meaning;
    if (!names_find_flag(flag, settings->command, &meaning, error)) return false;
    const Setting *setting = meaning.setting;
    if (!setting)
        return settings_read_peer_flag(settings, LLAMA_SERVER, meaning.llama_flag, flag, TEXT(""),
                                       arguments, error);

    if (setting->is_true_alone && !arguments->value) arguments->value = "true";
    bool has_value = arguments->value || (setting->value_name && arguments_have_value(arguments));
    if (setting->type == SETTING_SWITCH && !has_value) arguments->value = "true";
    if (!given_add(setting, arguments_take_value(arguments), settings, error)) return false;
    // vLLM lists keys with spaces. A second one must not be printed, or be asked of a registry as a
    // model's name.
    return !setting->holds_keys || settings->command != COMMAND_SERVE ||
           !arguments_have_value(arguments) || !access(*arguments->next, F_OK) ||
           error_set(error, ERROR_INVALID,
                     "%s takes one value; list keys with commas between, and name a model first",
                     setting->flag);
}

// ---- Models ----

static bool settings_check_models(Settings *settings, Error *error) {
    bool has_model = settings->model || settings->hf_repo || settings->shape;
    // A model that is named here beats one at the top of the settings file, of either kind.
    for (size_t i = 0; i < SETTING_COUNT; i++)
        settings->is_given[i] |= has_model && SETTINGS[i].names_model;
    if (settings->source_count > 1) {
        // Such a word is more likely a stray value, as in "--jinja true", than a model to download.
        if (settings->operand_count)
            return error_set(error, ERROR_INVALID,
                             "expected a flag, not '%.80s'; give each of several models -m or -hf",
                             settings->operands[0]);
        settings->model = settings->hf_repo = settings->alias = NULL;
        for (int i = 0; i < settings->source_count; i++) {
            if (settings->sources[i].pooling) settings->pooling = "auto";
            if (settings->sources[i].mmproj) settings->mmproj = NULL;
            if (draft_is_named(settings->sources[i].draft)) settings->draft = (DraftSource){0};
        }
        return !settings->alias_count || settings->alias_count == settings->source_count ||
               error_set(error, ERROR_INVALID,
                         "there are %d models and %d of --alias; give one for each, or none",
                         settings->source_count, settings->alias_count);
    }
    const CommandInfo *info = &COMMANDS[settings->command];
    bool lacks_model = settings->command == COMMAND_PULL
                           ? !has_model
                           : settings->operand_count < info->least_operands;
    return !lacks_model || error_set(error, ERROR_INVALID, "name a model: pagoda %s%s", info->name,
                                     info->arguments);
}

// The operand of `serve` or `pull` stands for -m or -hf.
static bool settings_read_operand(Settings *settings, const char *operand, Error *error) {
    int most = COMMANDS[settings->command].most_operands;
    if (most > 1 && settings->operand_count == most)
        return error_set(error, ERROR_INVALID, "there are more than %d words; put them in quotes",
                         most);
    if (settings->operand_count == most || (most == 1 && (settings->model || settings->hf_repo)))
        return error_set(error, ERROR_INVALID, "expected a flag, not '%.80s'", operand);
    settings->operands[settings->operand_count++] = operand;
    if (most > 1) return true;
    Settings named = {0};
    if (settings->command == COMMAND_SERVE && !settings_name_model(&named, operand, error))
        return false;
    return given_set(named.model ? "--model" : "--hf-repo", operand, settings, error);
}

// The model keeps the name that was typed for it.
static bool settings_complete_reference(Settings *settings, Error *error) {
    const char *typed = settings->hf_repo;
    if (!settings_join_reference(settings, &settings->strings, error)) return false;
    if (settings->hf_repo != typed && settings->command == COMMAND_SERVE && !settings->alias)
        settings->alias = typed;
    return true;
}

// ---- The whole ----

static bool settings_read_arguments(Settings *settings, Arguments *arguments, Error *error) {
    bool takes_flags = true, ok = true;
    while (ok && arguments->next < arguments->end) {
        if (!takes_flags || **arguments->next != '-') {
            ok = settings_read_operand(settings, *arguments->next++, error);
        } else if (!strcmp(*arguments->next, "--")) {
            takes_flags = false;
            arguments->next++;
        } else {
            ok = settings_read_flag(settings, arguments, error);
        }
    }
    return ok;
}

// Flags such as --help, which stand for a command wherever they are. `names` has spaces between.
static bool arguments_have(Arguments arguments, const char *names) {
    for (; arguments.next < arguments.end && strcmp(*arguments.next, "--") != 0; arguments.next++) {
        if (text_is_listed(text_of(*arguments.next), names, ' ')) return true;
    }
    return false;
}

static bool settings_read_command(Settings *settings, Arguments *arguments, Error *error) {
    bool is_help = arguments_have_value(arguments) && !strcmp(*arguments->next, "help");
    settings->help = is_help || arguments->next >= arguments->end ||
                     arguments_have(*arguments, "--help -h --usage");
    settings->version = arguments_have(*arguments, "--version");
    arguments->next += is_help;
    if (arguments_have_value(arguments) &&
        !names_find_command(*arguments->next++, &settings->command, error))
        return false;
    if (settings->help || settings->version || settings->command > COMMAND_SERVE) return true;
    // With these, llama-server prints a list and reads no other flag.
    settings->command = arguments_have(*arguments, "--list-devices")     ? COMMAND_DEVICES
                        : arguments_have(*arguments, "--cache-list -cl") ? COMMAND_LIST
                                                                         : COMMAND_SERVE;
    if (settings->command != COMMAND_SERVE) arguments->next = arguments->end;
    return true;
}

bool command_line_read(Settings *settings, int argc, char *const argv[], Error *error) {
    *settings = (Settings){0};
    Arguments arguments = {.next = argv + 1, .end = argv + argc};
    if (!settings_read_command(settings, &arguments, error)) return false;
    return settings->help || settings->version ||
           (settings_read_arguments(settings, &arguments, error) &&
            variables_read(settings, error) && settings_check_models(settings, error) &&
            settings_complete_reference(settings, error) && settings_finish(settings, error));
}
