#include "text/chat_template.h"

#include <dirent.h>
#include <sys/stat.h>

#include "base/file.h"
#include "store/model_files.h"
#include "text/template/characters.h"
#include "text/template/template.h"
#include "text/tokenizer/settings.h"

struct chat_template {
    struct template_program plain, for_tools; /* one of them may have no root */
    json_t *special_tokens;
};

static pare_status parse_file(struct template_program *program, const char *path) {
    struct mapping file;
    TRY(mapping_open(&file, path));
    pare_status status;
    if (!file.size)
        status = fail(PARE_BAD_INPUT, "%s is empty; download or copy it again", path);
    else if (memchr(file.data, '\0', file.size))
        status = fail(PARE_BAD_INPUT, "%s is binary or UTF-16; it must be text in UTF-8", path);
    else if (mapping_is_lfs_pointer(&file))
        status =
            fail(PARE_BAD_INPUT, "%s is a Git LFS pointer, not the file; run git lfs pull", path);
    else
        status = template_parse(program, (struct span){(const char *)file.data, file.size}, path);
    mapping_close(&file);
    return status;
}

/* A broken link is a file that was lost, and so an error. */
static pare_status parse_if_present(struct template_program *program, const char *folder,
                                    const char *name) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, name));
    struct stat info;
    return lstat(path, &info) == 0 ? parse_file(program, path) : PARE_OK;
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

static pare_status parse_inline(struct template_program *program, const json_t *source,
                                const char *folder, const char *key) {
    char name[PATH_MAX];
    TRY(path_format(name, "%s/tokenizer_config.json: %s", folder, key));
    if (!source)
        return PARE_OK;
    if (!json_is_string(source))
        return fail(PARE_BAD_INPUT, "%s must be a string", name);
    return template_parse(
        program, (struct span){json_string_value(source), json_string_length(source)}, name);
}

/* From an object of templates, or a list of {"name": ..., "template": ...}. */
static const json_t *named_template(const json_t *templates, const char *name) {
    const json_t *found = json_field(templates, name);
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *entry = json_array_get(templates, i);
        if (json_is_text(json_field(entry, "name"), name))
            found = json_object_get(entry, "template");
    }
    return found;
}

/* Any template in a file of its own hides all those in tokenizer_config.json. */
static pare_status read_templates(struct chat_template *opened, const json_t *settings,
                                  const char *folder) {
    bool has_files;
    TRY(has_template_files(&has_files, folder));
    TRY(parse_if_present(&opened->plain, folder, TEMPLATE_FOLDER "/default.jinja"));
    if (!opened->plain.root)
        TRY(parse_if_present(&opened->plain, folder, "chat_template.jinja"));
    TRY(parse_if_present(&opened->for_tools, folder, TEMPLATE_FOLDER "/tool_use.jinja"));
    has_files |= opened->plain.root != NULL;

    const json_t *given = has_files ? NULL : json_field(settings, "chat_template");
    if (!json_is_array(given) && !json_is_object(given))
        TRY(parse_inline(&opened->plain, given, folder, "chat_template"));
    TRY(parse_inline(&opened->plain, named_template(given, "default"), folder,
                     "the chat_template \"default\""));
    TRY(parse_inline(&opened->for_tools, named_template(given, "tool_use"), folder,
                     "the chat_template \"tool_use\""));
    if (opened->plain.root || opened->for_tools.root)
        return PARE_OK;
    return fail(PARE_NOT_FOUND, "%s has no %schat template; add one as chat_template.jinja", folder,
                has_files || given ? "default " : "");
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

static pare_status read_folder(struct chat_template *opened, json_t **settings,
                               const char *folder) {
    TRY(settings_read(settings, folder));
    TRY(read_templates(opened, *settings, folder));
    opened->special_tokens = json_object(); /* whatever puts into it reports a failure of this */
    TRY(take_tokens(opened->special_tokens, *settings, SPAN("_token")));
    return take_tokens(opened->special_tokens, json_field(*settings, "extra_special_tokens"),
                       SPAN(""));
}

pare_status chat_template_open(struct chat_template **opened, const char *folder) {
    TRY(ALLOC(*opened, 1));
    json_t *settings = NULL;
    pare_status status = read_folder(*opened, &settings, folder);
    json_decref(settings);
    if (status != PARE_OK) {
        chat_template_close(*opened);
        *opened = NULL;
    }
    return status;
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
