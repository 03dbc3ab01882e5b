/* The contract of the calls. The Python tests compare the ids with those of `tokenizers`. */
#include "base/memory.h"
#include "pare/tokenize.h"
#include "text/ascii_tokenizer.h"

static void encoding_appends(void **state) {
    (void)state;
    struct tokenizer *tokenizer = open_ascii_tokenizer();
    struct tokens tokens = {0};
    assert_ok(tokenizer_encode(tokenizer, &tokens, "abc", 2, false));
    assert_ok(tokenizer_encode(tokenizer, &tokens, NULL, 0, true));
    assert_ok(tokenizer_encode(tokenizer, &tokens, "c", 1, true));
    const int32_t expected[] = {'a', 'b', '^', '^', 'c'};
    assert_int_equal(tokens.count, COUNT_OF(expected));
    assert_memory_equal(tokens.ids, expected, sizeof expected);
    tokens_free(&tokens);
    tokenizer_close(tokenizer);
}

static void invalid_text_adds_nothing(void **state) {
    (void)state;
    struct tokenizer *tokenizer = open_ascii_tokenizer();
    struct tokens tokens = {0};
    assert_fails(tokenizer_encode(tokenizer, &tokens, "ab€", 4, true), PARE_BAD_INPUT,
                 "byte 3 of the text (0xE2)");
    assert_int_equal(tokens.count, 0);
    tokenizer_close(tokenizer);
}

static void ids_without_a_token_decode_to_nothing(void **state) {
    (void)state;
    struct tokenizer *tokenizer = open_ascii_tokenizer();
    assert_int_equal(tokenizer_size(tokenizer), '~' + 1);
    const int32_t ids[] = {NO_TOKEN, 'h', 5, 'i', '~' + 1, INT32_MAX, INT32_MIN};
    char *text;
    size_t size;
    assert_ok(tokenizer_decode(tokenizer, &text, &size, ids, COUNT_OF(ids), false));
    assert_string_equal(text, "hi");
    assert_int_equal(size, 2);
    mem_free(text);
    assert_ok(tokenizer_decode(tokenizer, &text, &size, NULL, 0, false));
    assert_string_equal(text, "");
    mem_free(text);
    tokenizer_close(tokenizer);
}

static void a_role_needs_a_token_and_a_sound_file(void **state) {
    (void)state;
    write_text("tokenizer_config.json", "{\"bos_token\": \"<absent>\", \"eos_token\": \"$\"}");
    struct tokenizer *tokenizer = open_ascii_tokenizer();
    assert_int_equal(tokenizer_bos(tokenizer), NO_TOKEN);
    assert_int_equal(tokenizer_eos(tokenizer), '$');
    tokenizer_close(tokenizer);
    write_text("tokenizer_config.json", "{\"eos_token\": 2}");
    assert_fails(tokenizer_open(&tokenizer, ".", 1), PARE_BAD_INPUT, "\"eos_token\" must be");
    write_text("tokenizer_config.json", "{\"eos_token\":");
    assert_fails(tokenizer_open(&tokenizer, ".", 1), PARE_BAD_INPUT, "tokenizer_config.json");
    assert_null(tokenizer);
}

static void the_public_calls_undo_each_other(void **state) {
    (void)state;
    tokenizer_close(open_ascii_tokenizer());
    write_text("config.json", "{}");
    pare_context *context;
    pare_tokenizer *tokenizer;
    assert_ok(pare_context_open(&context, NULL));
    assert_ok(pare_tokenizer_open(&tokenizer, context, "."));
    pare_tokens tokens;
    const char *text;
    size_t size;
    assert_ok(pare_tokenize(tokenizer, "a b", 3, true, &tokens));
    assert_ok(pare_detokenize(tokenizer, tokens, &text, &size));
    assert_string_equal(text, "^a b");
    assert_int_equal(size, 4);
    pare_tokenizer_close(tokenizer);
    pare_context_close(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(encoding_appends),
        test_in_folder(invalid_text_adds_nothing),
        test_in_folder(ids_without_a_token_decode_to_nothing),
        test_in_folder(a_role_needs_a_token_and_a_sound_file),
        test_in_folder(the_public_calls_undo_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
