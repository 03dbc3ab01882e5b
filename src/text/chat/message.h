/* One message of a chat, as a server would hand it to the template. */
#ifndef PARE_TEXT_CHAT_MESSAGE_H
#define PARE_TEXT_CHAT_MESSAGE_H

#include "base/json.h"

/* Appends `turn`, which is in OpenAI's shape or ShareGPT's. Its content becomes one string, its
 * calls' arguments become objects, and null fields go. */
pare_status message_add(json_t *messages, json_t *turn);

/* System, user, assistant or tool. */
bool message_has_usual_role(const json_t *message);

static inline bool message_is_answer(const json_t *message) {
    return json_is_text(json_field(message, "role"), "assistant");
}

/* A list or an object that may also come written into a string. The caller owns *value, which is
 * NULL if the field is absent or empty. */
pare_status nested_json_read(json_t **value, const json_t *object, const char *key, json_type type);

#endif
