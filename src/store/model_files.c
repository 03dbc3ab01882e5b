#include "store/model_files.h"

#include <fnmatch.h>

#include "base/size.h"

bool is_companion(const char *path) {
    static const char templates[] = TEMPLATE_FOLDER "/*.jinja";
    static const char *const patterns[] = {
        "tokenizer*",
        "special_tokens_map.json",
        "added_tokens.json",
        "vocab.*",
        "merges.txt",
        "tekken.json",
        "*.tiktoken",
        "chat_template.*",
        "*.jinja",
        templates,
        "generation_config.json",
        "*processor_config.json",
        "*.py",
        "LICENSE*",
        "NOTICE*",
        "USE_POLICY*",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], path, FNM_PATHNAME | FNM_PERIOD) == 0)
            return true;
    return false;
}
