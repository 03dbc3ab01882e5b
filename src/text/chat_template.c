#include "text/chat_template.h"

#include <dirent.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/utf8.h"
#include "store/model_files.h"
#include "text/template/characters.h"
#include "text/template/template.h"
#include "text/tokenizer/settings.h"

struct chat_template {
    struct template_program plain, for_tools; /* one of them may have no root */
    json_t *special_tokens;
};

/* A template's text, and where it stands. */
struct source {
    json_t *text; /* NULL if there is no such template */
    char name[PATH_MAX];
};

struct sources {
    struct source plain, for_tools;
    bool has_others;
};

static pare_status take_text(struct source *source, const struct mapping *file) {
    const char *path = source->name;
    if (!file->size)
        return fail(PARE_BAD_INPUT, "%s is empty; download or copy it again", path);
    if (memchr(file->data, '\0', file->size))
        return fail(PARE_BAD_INPUT, "%s is binary or UTF-16; it must be text in UTF-8", path);
    if (mapping_is_lfs_pointer(file))
        return fail(PARE_BAD_INPUT, "%s is a Git LFS pointer, not the file; run git lfs pull",
                    path);
    /* The parser says where a text is not UTF-8. */
    source->text = json_stringn_nocheck((const char *)file->data, file->size);
    return source->text ? PARE_OK : fail(PARE_NO_MEMORY, "out of memory while reading %s", path);
}

/* A broken link is a file that was lost, and so an error. */
static pare_status read_if_present(struct source *source, const char *folder, const char *name) {
    TRY(path_join(source->name, folder, name));
    struct stat info;
    struct mapping file;
    if (lstat(source->name, &info) != 0)
        return PARE_OK;
    TRY(mapping_open(&file, source->name));
    pare_status status = take_text(source, &file);
    mapping_close(&file);
    return status;
}

static pare_status has_template_files(bool *found, const char *folder) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, TEMPLATE_FOLDER));
    DIR *listing = opendir(path);
    *found = false;
    for (const struct dirent *entry; listing && !*found && (entry = readdir(listing));)
        *found =
            span_ends_with((struct span){entry->d_name, strlen(entry->d_name)}, SPAN(".jinja"));
    if (listing)
        closedir(listing);
    return PARE_OK;
}

static pare_status take_inline(struct source *source, json_t *text, const char *file,
                               const char *key) {
    if (!text)
        return PARE_OK;
    TRY(path_format(source->name, "%s: %s", file, key));
    if (!json_is_string(text))
        return fail(PARE_BAD_INPUT, "%s must be a string", source->name);
    source->text = json_incref(text);
    return PARE_OK;
}

/* From an object of templates, or a list of {"name": ..., "template": ...}. */
static json_t *named_template(const json_t *templates, const char *name) {
    json_t *found = json_field(templates, name);
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *entry = json_array_get(templates, i);
        if (json_is_text(json_field(entry, "name"), name))
            found = json_object_get(entry, "template");
    }
    return found;
}

static pare_status find_inline(struct sources *sources, const json_t *settings, const char *file) {
    json_t *given = json_field(settings, "chat_template");
    sources->has_others = given;
    if (!json_is_array(given) && !json_is_object(given))
        return take_inline(&sources->plain, given, file, "chat_template");
    TRY(take_inline(&sources->plain, named_template(given, "default"), file,
                    "the chat_template \"default\""));
    return take_inline(&sources->for_tools, named_template(given, "tool_use"), file,
                       "the chat_template \"tool_use\"");
}

/* Any template in a file of its own hides all those in tokenizer_config.json. */
static pare_status find_in_folder(struct sources *sources, const json_t *settings,
                                  const char *folder) {
    TRY(has_template_files(&sources->has_others, folder));
    TRY(read_if_present(&sources->plain, folder, TEMPLATE_FOLDER "/default.jinja"));
    if (!sources->plain.text)
        TRY(read_if_present(&sources->plain, folder, "chat_template.jinja"));
    TRY(read_if_present(&sources->for_tools, folder, TEMPLATE_FOLDER "/tool_use.jinja"));
    if (sources->has_others || sources->plain.text)
        return PARE_OK;
    char file[PATH_MAX];
    TRY(path_join(file, folder, "tokenizer_config.json"));
    return find_inline(sources, settings, file);
}

static void sources_free(struct sources *sources) {
    json_decref(sources->plain.text);
    json_decref(sources->for_tools.text);
}

static pare_status put_source(json_t *object, const char *key, const struct source *source) {
    struct span text = json_span(source->text);
    if (utf8_valid_prefix(text.text, text.size) < text.size)
        return fail(PARE_BAD_INPUT, "%s must be text in UTF-8", source->name);
    return source->text ? json_put(object, key, json_incref(source->text)) : PARE_OK;
}

pare_status chat_template_sources(json_t **sources, const json_t *settings, const char *folder) {
    struct sources found = {0};
    *sources = json_object(); /* json_put reports a failure of this */
    pare_status status = find_in_folder(&found, settings, folder);
    if (status == PARE_OK)
        status = put_source(*sources, "default", &found.plain);
    if (status == PARE_OK)
        status = put_source(*sources, "tool_use", &found.for_tools);
    sources_free(&found);
    return status;
}

static pare_status parse(struct template_program *program, const struct source *source) {
    return source->text ? template_parse(program, json_span(source->text), source->name) : PARE_OK;
}

/* Takes the tokens whose key ends in `suffix`. */
static pare_status take_tokens(json_t *tokens, json_t *from, struct span suffix) {
    const char *key;
    json_t *value;
    json_object_foreach(from, key, value) {
        const char *text = settings_token_text(value);
        if (text && span_ends_with((struct span){key, strlen(key)}, suffix))
            TRY(json_put(tokens, key, json_string(text)));
    }
    return PARE_OK;
}

static pare_status read_place(struct chat_template *opened, struct sources *sources,
                              json_t **settings, const char *place) {
    bool is_folder = !*settings;
    if (is_folder)
        TRY(settings_read(settings, place));
    TRY((is_folder ? find_in_folder : find_inline)(sources, *settings, place));
    if (!sources->plain.text && !sources->for_tools.text)
        return fail(PARE_NOT_FOUND, "%s has no %schat template; add one as %s", place,
                    sources->has_others ? "default " : "",
                    is_folder ? "chat_template.jinja" : "the key tokenizer.chat_template");
    TRY(parse(&opened->plain, &sources->plain));
    TRY(parse(&opened->for_tools, &sources->for_tools));
    opened->special_tokens = json_object(); /* whatever puts into it reports a failure of this */
    TRY(take_tokens(opened->special_tokens, *settings, SPAN("_token")));
    return take_tokens(opened->special_tokens, json_field(*settings, "extra_special_tokens"),
                       SPAN(""));
}

pare_status chat_template_from_settings(struct chat_template **opened, json_t *settings,
                                        const char *place) {
    TRY(ALLOC(*opened, 1));
    struct sources sources = {0};
    json_incref(settings);
    pare_status status = read_place(*opened, &sources, &settings, place);
    sources_free(&sources);
    json_decref(settings);
    if (status != PARE_OK) {
        chat_template_close(*opened);
        *opened = NULL;
    }
    return status;
}

pare_status chat_template_open(struct chat_template **opened, const char *folder) {
    return chat_template_from_settings(opened, NULL, folder);
}

void chat_template_close(struct chat_template *chat_template) {
    if (!chat_template)
        return;
    template_free(&chat_template->plain);
    template_free(&chat_template->for_tools);
    json_decref(chat_template->special_tokens);
    mem_free(chat_template);
}

static pare_status put_all(json_t *object, const json_t *from) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)from, key, value) {
        TRY(json_put(object, key, json_incref(value)));
    }
    return PARE_OK;
}

/* transformers shows a message's reasoning under the two names that templates read. */
static pare_status add_message(json_t *messages, json_t *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;
    for (size_t i = 0; i < COUNT_OF(names) && !reasoning; i++)
        reasoning = json_field(message, names[i]);
    if (!reasoning)
        return json_push(messages, json_incref(message));
    json_t *aliased = json_object();
    TRY(json_push(messages, aliased));
    TRY(json_put(aliased, "thinking", json_incref(reasoning)));
    TRY(put_all(aliased, message));
    return json_put(aliased, "reasoning_content", json_incref(reasoning));
}

static bool holds_only_objects(const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!json_is_object(json_array_get(array, i)))
            return false;
    return json_is_array(array);
}

static pare_status put_variables(json_t *variables, const json_t *special_tokens,
                                 const struct chat *chat, json_t *tools) {
    TRY(put_all(variables, special_tokens));
    TRY(json_put(variables, "documents", json_null()));
    TRY(put_all(variables, chat->variables));
    TRY(json_put(variables, "tools", tools ? json_incref(tools) : json_null()));
    TRY(json_put(variables, "add_generation_prompt", json_boolean(chat->add_generation_prompt)));
    json_t *messages = json_array();
    TRY(json_put(variables, "messages", messages));
    for (size_t i = 0; i < json_array_size(chat->messages); i++)
        TRY(add_message(messages, json_array_get(chat->messages, i)));
    return PARE_OK;
}

pare_status chat_template_render(const struct chat_template *chat_template, const struct chat *chat,
                                 struct rendering *rendering) {
    json_t *tools = json_is_null(chat->tools) ? NULL : (json_t *)chat->tools;
    if (!json_array_size(chat->messages) || !holds_only_objects(chat->messages))
        return fail(PARE_BAD_INPUT, "a chat must be a list of one or more objects");
    if (tools && !holds_only_objects(tools))
        return fail(PARE_BAD_INPUT, "the tools of a chat must be a list of objects");
    const struct template_program *program =
        tools && chat_template->for_tools.root ? &chat_template->for_tools : &chat_template->plain;
    if (!program->root)
        return fail(PARE_BAD_INPUT, "%s is the only template, and this chat has no tools",
                    chat_template->for_tools.name);
    json_t *variables = json_object();
    pare_status status = put_variables(variables, chat_template->special_tokens, chat, tools);
    if (status == PARE_OK)
        status = template_render(program, variables, chat->now, rendering);
    json_decref(variables);
    return status;
}

void rendering_free(struct rendering *rendering) {
    mem_free(rendering->text);
    mem_free(rendering->generated);
    *rendering = (struct rendering){0};
}
