/* Renders chats. Each line of standard input is a JSON object with a model's "folder" or else a
 * template's "source", and the fields of struct chat. Each gets a line in answer: "text" and
 * "generated", or "error" and "unsupported". A source sees only "variables". */
#include <stdio.h>
#include <stdlib.h>

#include "text/template/template.h"

static pare_status render_source(const json_t *request, const struct chat *chat,
                                 struct rendering *rendering) {
    const json_t *source = json_field(request, "source");
    struct template_program program = {0};
    pare_status status = template_parse(
        &program, (struct span){json_string_value(source), json_string_length(source)}, "source");
    if (status == PARE_OK)
        status = template_render(&program, chat->variables, chat->now, rendering);
    template_free(&program);
    return status;
}

static pare_status render(const json_t *request, struct rendering *rendering) {
    struct chat chat = {
        .messages = json_field(request, "messages"),
        .tools = json_field(request, "tools"),
        .variables = json_field(request, "variables"),
        .add_generation_prompt = json_is_true(json_field(request, "add_generation_prompt")),
        .now = json_integer_value(json_field(request, "now")),
    };
    if (json_field(request, "source"))
        return render_source(request, &chat, rendering);
    struct chat_template *chat_template;
    TRY(chat_template_open(&chat_template, json_text(json_field(request, "folder"))));
    pare_status status = chat_template_render(chat_template, &chat, rendering);
    chat_template_close(chat_template);
    return status;
}

static json_t *describe(pare_status status, const struct rendering *rendering) {
    if (status != PARE_OK)
        return json_pack("{ss sb}", "error", pare_error_message(), "unsupported",
                         status == PARE_UNSUPPORTED);
    json_t *spans = json_array();
    for (size_t i = 0; i < rendering->generated_count; i++)
        json_array_append_new(spans, json_pack("[II]", (json_int_t)rendering->generated[i].begin,
                                               (json_int_t)rendering->generated[i].end));
    return json_pack("{ss% so}", "text", rendering->text, rendering->size, "generated", spans);
}

int main(void) {
    struct rendering rendering = {0};
    char *line = NULL;
    size_t capacity = 0;
    bool failed = false;
    while (!failed && getline(&line, &capacity, stdin) > 0) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        json_t *answer = request ? describe(render(request, &rendering), &rendering) : NULL;
        failed = json_dumpf(answer, stdout, JSON_ENSURE_ASCII) != 0 || putchar('\n') == EOF;
        json_decref(answer);
        json_decref(request);
    }
    free(line);
    rendering_free(&rendering);
    return failed;
}
