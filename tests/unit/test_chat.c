// The rest of the chat templates' tests are in tests/oracle, beside Jinja2.

#include <pthread.h>

#include "engine/text/chat.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/testing.h"

enum { THREAD_COUNT = 4, ROUND_COUNT = 500 };

typedef struct {
    const ChatTemplate *chat;
    char letter;
    int right_count;
} Client;

static void *render_rounds(void *context) {
    Client *client = context;
    char letter = client->letter, expected[] = {'a', letter, '1', letter, 'B', letter, '\0'};
    Json message = {.kind = JSON_STRING, .text = {&letter, 1}};
    Json messages = {.kind = JSON_ARRAY, .count = 1, .items = &message};
    for (int round = 0; round < ROUND_COUNT; round++) {
        ChatPrompt prompt = {0};
        Error error;
        client->right_count +=
            chat_template_render(client->chat, &(ChatInput){.messages = &messages}, &prompt,
                                 &error) &&
            text_is(buffer_text(&prompt.text), expected);
        buffer_free(&prompt.text);
        buffer_free(&prompt.from_user);
    }
    return NULL;
}

// Each part of this template appends to something that all renders share.
static void threads_share_a_template_without_sharing_text(void **state) {
    (void)state;
    Json source = {
        .kind = JSON_STRING,
        .key = TEXT("tokenizer.chat_template"),
        .text =
            TEXT("{{ 'a' + messages[0] }}{{ ([1] + messages)|join }}{{ bos_token + messages[0] }}"),
    };
    Checkpoint checkpoint = {.metadata =
                                 &(Json){.kind = JSON_OBJECT, .count = 1, .items = &source}};
    Error error;
    Tokenizer *tokenizer = small_tokenizer_create();
    ChatTemplate *chat =
        chat_template_load(&checkpoint, (ChatChoice){0}, TEXT("B"), TEXT(""), tokenizer, &error);
    tokenizer_free(tokenizer);
    assert_non_null(chat);
    Client clients[THREAD_COUNT];
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++) {
        clients[i] = (Client){.chat = chat, .letter = (char)('w' + i)};
        assert_int_equal(pthread_create(&threads[i], NULL, render_rounds, &clients[i]), 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREAD_COUNT; i++) assert_int_equal(clients[i].right_count, ROUND_COUNT);
    chat_template_free(chat);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_template_without_sharing_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
