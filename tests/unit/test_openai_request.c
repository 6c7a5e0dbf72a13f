#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "base/common.h"
#include "server/api/openai.h"
#include "tests/support/testing.h"

enum { DRAWN_SEED = 77, VOCABULARY_SIZE = 100 };

static const Defaults NEUTRAL = {
    .request = {.max_tokens = -1, .sampling = {.temperature = 1, .top_p = 1}},
    .reasoning_budget = -1};

static Arena arena;
static Query query;
static ApiError error;

// Reads a good body to which `members` are added. They use ' for ", and ~ for \".
static bool read_with(const Dialect *dialect, const char *members) {
    Buffer body = {0};
    buffer_printf(&body,
                  "{\"prompt\":\"Hi\",\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}],");
    for (const char *at = members; *at; at++)
        buffer_append_text(&body, *at == '\''  ? TEXT("\"")
                                  : *at == '~' ? TEXT("\\\"")
                                               : (Text){at, 1});
    buffer_printf(&body, "}");
    query = query_create(&NEUTRAL, DRAWN_SEED, VOCABULARY_SIZE);
    error = (ApiError){0};
    const Json *json = api_parse_body(buffer_text(&body), &arena, &error);
    bool ok = json && query_read(&query, dialect, json, &arena, &error);
    buffer_free(&body);
    return ok;
}

static bool read_chat(const char *members) {
    return read_with(&OPENAI_CHAT, members);
}

static bool read_completion(const char *members) {
    return read_with(&OPENAI_COMPLETIONS, members);
}

static const Json *message_member(size_t index, const char *key) {
    return json_get(&query.messages->items[index], key);
}

static int free_arena(void **state) {
    (void)state;
    arena_free(&arena);
    return 0;
}

static void null_neutral_and_unknown_fields_change_nothing(void **state) {
    (void)state;
    assert_true(read_chat("'temperature':null,'stop':null,'tools':[],'n':1,'seed':null,'foo':[1],"
                          "'frequency_penalty':0.0,'repeat_penalty':1,'logit_bias':{},'top_k':-1,"
                          "'response_format':{'type':'text'},'tool_choice':'auto','grammar':'',"
                          "'top_n_sigma':-1,'t_max_predict_ms':0,'skip_special_tokens':true,"
                          "'modalities':['text'],'stream_options':null,'max_tokens':-1"));
    const Request *request = &query.request;
    assert_true(request->sampling.temperature == 1 && request->sampling.top_p == 1);
    assert_int_equal(request->sampling.top_k, 0);
    assert_int_equal(request->stop_count, 0);
    assert_int_equal(request->seed, DRAWN_SEED);
    assert_true(request->max_tokens < 0);
}

static bool read_number(const char *key, double value) {
    char member[128];
    snprintf(member, sizeof member, "'%s':%.17g", key, value);
    return read_chat(member);
}

static void each_sampling_field_takes_its_range_and_no_more(void **state) {
    (void)state;
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const SamplingField *field = &SAMPLING_FIELDS[i];
        assert_false(read_number(field->name, field->minimum - 1));
        assert_string_equal(error.param, field->name);
        // A count has no upper limit.
        assert_int_equal(read_number(field->name, field->maximum + 1),
                         field->type != SAMPLING_REAL);
        assert_true(read_number(field->name, field->minimum));
        assert_true(sampling_fields_check(&query.request, &(Error){0}));
        assert_true(read_number(field->alias ?: field->name, field->maximum));
        assert_true((float)sampling_field_get(field, &query.request) == (float)field->maximum);
        assert_true(sampling_fields_check(&query.request, &(Error){0}));
        if (field->type != SAMPLING_REAL) continue;
        sampling_field_set(field, &query.request, NAN);
        assert_false(sampling_fields_check(&query.request, &(Error){0}));
    }
}

static void seeds_keep_all_64_bits(void **state) {
    (void)state;
    static const struct {
        const char *members;
        uint64_t seed;
    } seeds[] = {{"'seed':9007199254740993", 9007199254740993u},
                 {"'seed':18446744073709551615", UINT64_MAX},
                 {"'seed':-2", UINT64_MAX - 1},
                 {"'seed':5.0", 5},
                 {"'seed':-1", DRAWN_SEED}};
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        assert_true(read_chat(seeds[i].members));
        assert_int_equal(query.request.seed, seeds[i].seed);
    }
}

static void newer_token_limit_wins_and_any_size_will_do(void **state) {
    (void)state;
    assert_true(read_chat("'max_completion_tokens':3,'max_tokens':5"));
    assert_int_equal(query.request.max_tokens, 3);
    assert_true(read_chat("'max_tokens':1e999"));
    assert_int_equal(query.request.max_tokens, INT_MAX);
    assert_true(read_completion("'max_tokens':null"));
    assert_int_equal(query.request.max_tokens, 16);
}

static void prompt_may_be_wrapped_in_a_list(void **state) {
    (void)state;
    assert_true(read_completion("'prompt':['abc'],'stop':['','x']"));
    assert_true(text_is(query.prompts->text, "abc"));
    assert_int_equal(query.request.stop_count, 1);
    assert_true(read_completion("'prompt':[[4,5]]"));
    assert_int_equal(query.prompts->token_count, 2);
    assert_int_equal(query.prompts->tokens[1], 5);
}

static void content_becomes_one_string(void **state) {
    (void)state;
    assert_true(read_chat("'messages':[{'role':'user','content':[{'type':'text','text':'a\\u0000'},"
                          "{'type':'image_url'}]},{'role':'assistant','content':null,'name':null},"
                          "{'role':'user'}]"));
    assert_true(text_equal(json_text(message_member(0, "content")), TEXT("a\0\n[image]")));
    assert_true(json_is(message_member(1, "content"), JSON_STRING));
    assert_int_equal(query.messages->items[1].count, 2);
}

static void tool_arguments_reach_the_template_as_an_object(void **state) {
    (void)state;
    assert_true(read_chat("'messages':[{'role':'assistant','tool_calls':["
                          "{'function':{'arguments':'{~city~:~Oslo~}'}},"
                          "{'function':{'arguments':'{oops'}}]},"
                          "{'role':'assistant','content':'','tool_calls':[]}]"));
    const Json *calls = message_member(0, "tool_calls")->items;
    const Json *parsed = json_get(json_get(&calls[0], "function"), "arguments");
    assert_true(text_is(json_text(json_get(parsed, "city")), "Oslo"));
    assert_true(
        text_is(json_text(json_get(json_get(&calls[1], "function"), "arguments")), "{oops"));
    assert_int_equal(query.messages->items[1].count, 2);
}

static void wrong_fields_are_refused_by_name(void **state) {
    (void)state;
    static const struct {
        bool (*read)(const char *members);
        const char *members, *param, *code;
    } cases[] = {
        {read_chat, "'n':0", "n", "invalid_value"},
        {read_chat, "'n':129", "n", "invalid_value"},
        {read_chat, "'presence_penalty':2.5", "presence_penalty", "invalid_value"},
        {read_chat, "'repetition_penalty':0", "repetition_penalty", "invalid_value"},
        {read_chat, "'logit_bias':{'100':1}", "logit_bias", "invalid_value"},
        {read_chat, "'logit_bias':{'1e1':1}", "logit_bias", "invalid_value"},
        {read_chat, "'logit_bias':[[5,true]]", "logit_bias", "invalid_value"},
        {read_chat, "'stop_token_ids':[100]", "stop_token_ids", "invalid_value"},
        {read_chat, "'mirostat':2", "mirostat", "unsupported_parameter"},
        {read_chat, "'adaptive_target':0", "adaptive_target", "unsupported_parameter"},
        {read_chat, "'skip_special_tokens':false", "skip_special_tokens", "unsupported_parameter"},
        {read_chat, "'min_tokens':-1", "min_tokens", "invalid_value"},
        {read_chat, "'echo':true", "echo", "unsupported_parameter"},
        {read_chat, "'functions':[{}]", "functions", "unsupported_parameter"},
        {read_chat, "'tools':[{'type':'function'}]", "tools[0].function",
         "missing_required_parameter"},
        {read_chat, "'tools':[{'type':'web_search'}]", "tools[0].type", "unsupported_value"},
        {read_chat, "'tool_choice':'required'", "tool_choice", "invalid_value"},
        {read_chat, "'tool_choice':{'type':'function','function':{'name':'f'}}", "tool_choice",
         "invalid_value"},
        {read_chat, "'response_format':{'type':'xml'}", "response_format.type", "invalid_value"},
        {read_chat, "'response_format':{'type':'json_schema'}", "response_format.json_schema",
         "missing_required_parameter"},
        {read_chat, "'response_format':{'type':'json_object'},'grammar':'root ::= [a]'", "grammar",
         "invalid_value"},
        {read_chat, "'structured_outputs':{'structural_tag':'a'}",
         "structured_outputs.structural_tag", "unsupported_parameter"},
        {read_chat, "'modalities':['text','audio']", "modalities", "unsupported_parameter"},
        {read_chat, "'temperature':'hot'", "temperature", "invalid_type"},
        {read_chat, "'temperature':-1", "temperature", "invalid_value"},
        {read_chat, "'top_p':1e999", "top_p", "invalid_value"},
        {read_chat, "'top_k':1.5", "top_k", "invalid_type"},
        {read_chat, "'seed':18446744073709551616", "seed", "invalid_value"},
        {read_chat, "'seed':-9223372036854775809", "seed", "invalid_value"},
        {read_chat, "'seed':0.5", "seed", "invalid_value"},
        {read_chat, "'stop':[1]", "stop", "invalid_type"},
        {read_chat, "'max_tokens':0", "max_tokens", "invalid_value"},
        {read_chat, "'top_logprobs':2", "top_logprobs", "invalid_value"},
        {read_chat, "'logprobs':true,'top_logprobs':21", "top_logprobs", "invalid_value"},
        {read_chat, "'stream_options':{'include_usage':1}", "stream_options.include_usage",
         "invalid_type"},
        {read_chat, "'messages':null", "messages", "missing_required_parameter"},
        {read_chat, "'messages':[]", "messages", "invalid_value"},
        {read_chat, "'messages':[null]", "messages[0]", "invalid_type"},
        {read_chat, "'messages':[{'role':'robot'}]", "messages[0].role", "invalid_value"},
        {read_chat, "'messages':[{'role':'user','content':1}]", "messages[0].content",
         "invalid_type"},
        {read_chat, "'messages':[{'role':'user','content':[{'type':'image_url'}]}]",
         "messages[0].content[0].type", "unsupported_value"},
        {read_chat, "'messages':[{'role':'assistant','tool_calls':[{}]}]",
         "messages[0].tool_calls[0].function", "missing_required_parameter"},
        {read_completion, "'prompt':null", "prompt", "missing_required_parameter"},
        {read_completion, "'prompt':['a','b'],'n':65", "prompt", "invalid_value"},
        {read_completion, "'prompt':['a',1]", "prompt", "invalid_type"},
        {read_completion, "'best_of':2", "best_of", "unsupported_parameter"},
        {read_completion, "'prompt':[1,-1]", "prompt", "invalid_value"},
        {read_completion, "'prompt':[4294967297]", "prompt", "invalid_value"},
        {read_completion, "'prompt':{}", "prompt", "invalid_type"},
        {read_completion, "'suffix':'end','echo':true", "suffix", "unsupported_parameter"},
        {read_chat, "'suffix':'end'", "suffix", "unsupported_parameter"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (cases[i].read(cases[i].members)) fail_msg("accepted: %s", cases[i].members);
        assert_int_equal(error.status, STATUS_BAD_REQUEST);
        assert_string_equal(error.param, cases[i].param);
        assert_string_equal(error.code, cases[i].code);
        assert_non_null(strstr(error.cause.message, cases[i].param));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(null_neutral_and_unknown_fields_change_nothing),
        cmocka_unit_test(each_sampling_field_takes_its_range_and_no_more),
        cmocka_unit_test(seeds_keep_all_64_bits),
        cmocka_unit_test(newer_token_limit_wins_and_any_size_will_do),
        cmocka_unit_test(prompt_may_be_wrapped_in_a_list),
        cmocka_unit_test(content_becomes_one_string),
        cmocka_unit_test(tool_arguments_reach_the_template_as_an_object),
        cmocka_unit_test(wrong_fields_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
