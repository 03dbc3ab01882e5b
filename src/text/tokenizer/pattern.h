/* Finding a string or a regular expression in text. */
#ifndef PARE_TEXT_TOKENIZER_PATTERN_H
#define PARE_TEXT_TOKENIZER_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/tokenizer/fields.h"

struct regex {
    pcre2_code *code;
    bool jit;
};

/* Either a literal that is not empty, or two compilations of one expression. */
struct pattern {
    struct span literal;
    struct regex usual;
    struct regex recent; /* slower, for text that holds recent characters */
};

/* A zeroed pattern may be freed, and so must one that failed to compile. */
pare_status pattern_compile(struct pattern *pattern, struct span expression);
pare_status pattern_read(struct pattern *pattern, struct arena *arena, const json_t *part);
void pattern_free(struct pattern *pattern);

/* One thread's working memory for any number of searches. A zeroed matcher is ready. */
struct matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
};

void matcher_free(struct matcher *matcher);

/* A match, which may be empty, or the text between two. */
struct segment {
    size_t start, end;
    bool matched;
};

/* Walks over segments that cover the subject from end to end. */
struct search {
    const struct pattern *pattern;
    const struct regex *regex;
    struct matcher *matcher;
    struct span subject;
    size_t at;
    struct segment match; /* the latest found */
    bool match_pending;   /* found, but the text before it was handed out first */
};

pare_status search_start(struct search *search, const struct pattern *pattern,
                         struct matcher *matcher, struct span subject);

/* `tokenizers` also finds an empty match at the very end, so a search ends on *found alone. */
pare_status search_next(struct search *search, struct segment *segment, bool *found);

#endif
