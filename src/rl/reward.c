#include "rl/reward.h"

#include <ctype.h>
#include <math.h>
#include <xxhash.h>

#include "eval/tasks/wording.h"
#include "rl/math_answer.h"
#include "rl/reward_command.h"
#include "rl/reward_program.h"

static bool is_math(const struct reward *reward) {
    return strcmp(reward->name, "math") == 0;
}

static bool is_command(const struct reward *reward) {
    return !is_math(reward) && strcmp(reward->name, "exact") != 0;
}

static struct span text_of(const json_t *string) {
    return (struct span){json_string_value(string), json_string_length(string)};
}

pare_status reward_check(const struct reward *reward) {
    if (!is_command(reward))
        return PARE_OK;
    if (!isfinite(reward->seconds) || reward->seconds <= 0)
        return fail(PARE_BAD_OPTION, "--reward-timeout must be a positive number of seconds");
    return reward_command_check(reward->name);
}

pare_status reward_hash(uint64_t *hash, const struct reward *reward) {
    *hash = XXH3_64bits(reward->name, strlen(reward->name));
    return is_command(reward) ? reward_command_hash_files(hash, reward->name) : PARE_OK;
}

bool reward_needs_answer(const struct reward *reward) {
    return !is_command(reward);
}

bool reward_doubts_answer(const struct reward *reward, const json_t *answer) {
    const char *text = json_text(answer);
    if (!is_math(reward) || !text || strstr(text, "####") || strstr(text, "\\boxed") ||
        strstr(text, "\\fbox"))
        return false;
    size_t words = 0;
    for (const char *at = text; *at; at++)
        words += at[0] == ' ' && islower((unsigned char)at[1]) && islower((unsigned char)at[2]);
    return words >= 2;
}

pare_status reward_check_answer(const struct reward *reward, const json_t *answer) {
    if (is_command(reward))
        return PARE_OK;
    if (!json_is_string(answer))
        return fail(PARE_BAD_INPUT, "there is no answer, which --reward %s needs", reward->name);
    return is_math(reward) ? math_answer_check(text_of(answer)) : PARE_OK;
}

pare_status reward_grade(double *values, size_t *timeouts, const struct reward *reward,
                         const struct attempt *attempts, size_t count) {
    if (is_command(reward))
        return reward_program_grade(values, timeouts, reward, attempts, count);
    for (size_t i = 0; i < count; i++) {
        TRY(reward_check_answer(reward, attempts[i].answer));
        struct span completion = attempts[i].completion, answer = text_of(attempts[i].answer);
        bool right;
        if (is_math(reward))
            TRY(math_answer_matches(&right, completion, answer));
        else
            right = span_equals(stripped(completion), stripped(answer));
        values[i] = right;
    }
    return PARE_OK;
}
