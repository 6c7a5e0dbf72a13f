// What tests/e2e/test_samplers.py cannot see through a server.
#include <math.h>
#include <stdlib.h>

#include "engine/sampling/chain.h"
#include "tests/support/testing.h"

enum { VOCABULARY = 8, CONTEXT = 1 << 21 };

static ChainScratch scratch;

static int open_scratch(void **state) {
    (void)state;
    return !chain_scratch_create(&scratch, VOCABULARY, CONTEXT, &(Error){0});
}

static int close_scratch(void **state) {
    (void)state;
    chain_scratch_free(&scratch);
    return 0;
}

static void steer_by(Steering *steering, const Request *request) {
    static const TokenRules NO_BANS;
    assert_true(steering_create(steering, request, &NO_BANS, &(Vocabulary){.size = VOCABULARY},
                                &(Error){0}));
}

// Comparing each position anew would take 10^12 steps.
static void dry_searches_two_million_repeating_tokens(void **state) {
    (void)state;
    int32_t *tokens = calloc(CONTEXT, sizeof *tokens);
    assert_non_null(tokens);
    Steering steering;
    steer_by(&steering,
             &(Request){.prompt_size = CONTEXT, .dry = {1, 2, REPEAT_MAX_TOKENS - 3, -1}});
    for (int period = 1; period <= 3; period += 2) {
        for (int i = 0; i < CONTEXT; i++) tokens[i] = i % period;
        Steer steer = steering_adjust(&steering, STEERING_ALL, tokens, CONTEXT, scratch.adjustments,
                                      &scratch.repeats);
        assert_int_equal(steer.adjustment_count, 1);
        assert_int_equal(steer.adjustments->token, CONTEXT % period);
        assert_true(steer.adjustments->penalty == 8);
    }
    steering_free(&steering);
    free(tokens);
}

static bool is_on_host(Request request, const char *order) {
    request.max_tokens = 1;
    if (order) assert_true(sampler_order_parse(&request.samplers, text_of(order)));
    return chain_plan(&request).is_on_host;
}

static void host_draws_only_what_a_device_cannot(void **state) {
    (void)state;
    Request usual = {.sampling = {0.7f, 40, 0.9f, 0.05f},
                     .penalties.repetition = 1.1f,
                     .dry = {1, 2, 2, 64},
                     .cuts = {1, -1, 0, 0.1f}};
    assert_false(is_on_host(usual, NULL));
    assert_false(is_on_host(usual, "kpi"));
    assert_true(is_on_host(usual, "edskypmxt"));
    assert_true(is_on_host(usual, "kd"));
    for (int temperature = 0; temperature <= 1; temperature++) {
        usual.sampling.temperature = (float)temperature;
        assert_false(is_on_host(usual, "edskypmxt"));
    }
    usual.cuts.xtc_probability = 0.5f;
    assert_true(is_on_host(usual, NULL));
    assert_false(is_on_host(usual, "edkp"));
}

static void final_probabilities_are_those_of_the_tokens_left(void **state) {
    (void)state;
    static const float weights[VOCABULARY] = {1, 30, 1, 50, 1, 20, 1, 900};
    for (int i = 0; i < VOCABULARY; i++) scratch.logits[i] = logf(weights[i]);
    Request request = {.max_tokens = 1,
                       .sampling = {1, 3, 1, .logprobs = true, .top_count = 5},
                       .reports_final_probabilities = true};
    Chain chain = chain_plan(&request);
    assert_true(chain.is_on_host);
    Steering steering;
    steer_by(&steering, &request);
    Run run = {&(int32_t){0}, 1, .sampling = request.sampling};
    uint32_t all_but_the_last = 0x7f;
    Sample sample = {0};
    chain_draw(&chain, &steering, &(Row){&run}, &all_but_the_last, &scratch, &sample);
    assert_float_equal(expf(sample.logprob), weights[sample.token] / 100, 1e-6);
    assert_int_equal(sample.top_count, 3);
    static const int32_t likeliest[] = {3, 1, 5};
    for (int i = 0; i < 3; i++) {
        assert_int_equal(sample.top[i].token, likeliest[i]);
        assert_float_equal(expf(sample.top[i].logprob), weights[likeliest[i]] / 100, 1e-6);
    }
    steering_free(&steering);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dry_searches_two_million_repeating_tokens),
        cmocka_unit_test(host_draws_only_what_a_device_cannot),
        cmocka_unit_test(final_probabilities_are_those_of_the_tokens_left),
    };
    return cmocka_run_group_tests(tests, open_scratch, close_scratch);
}
