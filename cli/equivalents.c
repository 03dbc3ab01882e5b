#include "equivalents.h"

#include <string.h>

static const struct {
    const char *command, *name, *advice;
} equivalents[] = {
    {"pare", "qat", "use pare train on a quantized model"},
    {"pare", "qad", "use pare train on a quantized model, with --teacher"},
    {"pare", "distill", "use pare train with --teacher"},
    {"pare", "finetune", "use pare train"},
    {"pare", "convert", "use pare export"},
    {"train", "learning-rate", "use --lr"},
    {"train", "num-train-epochs", "use --epochs"},
    {"train", "max-steps", "use --steps"},
    {"train", "max-length", "use --seq-length"},
    {"train", "max-grad-norm", "use --clip"},
    {"train", "lora-r", "use --lora-rank"},
    {"train", "dataset", "use --data"},
    {"train", "gradient-checkpointing", "use --recompute"},
    {"train", "per-device-train-batch-size", "use --micro-batch-size"},
    {"train", "gradient-accumulation-steps", "--batch-size counts all the rows of a step"},
    {"train", "resume", "to resume, repeat the command"},
    {"train", "resume-from-checkpoint", "to resume, repeat the command"},
    {"grpo", "learning-rate", "use --lr"},
    {"grpo", "num-generations", "use --group-size"},
    {"grpo", "num-generations-per-prompt", "use --group-size"},
    {"grpo", "num-prompts-per-step", "use --batch-size"},
    {"grpo", "max-completion-length", "use --max-tokens"},
    {"grpo", "max-new-tokens", "use --max-tokens"},
    {"grpo", "beta", "use --kl-penalty"},
    {"grpo", "reference-policy-kl-penalty", "use --kl-penalty"},
    {"grpo", "overlong-filtering", "use --mask-truncated"},
    {"grpo", "use-importance-sampling-correction", "use --importance-sampling"},
    {"grpo", "micro-batch-size", "use --micro-batch-tokens"},
    {"grpo", "seq-length", "use --max-tokens and --max-prompt-tokens"},
    {"prune", "prune-export-config", "use --shape"},
    {"prune", "prune-target-params", "use --target-params"},
    {"prune", "prune-target-active-params", "use --target-active-params"},
    {"prune", "prune-target-memory-mb", "use --target-memory-mb"},
    {"prune", "prune-score-func", "use --score-task, --score-data and --score-fraction"},
    {"prune", "prune-intermediate-ckpt", "use --cache"},
    {"prune", "calib-num-samples", "use --calib-size"},
    {"prune", "hparams-to-skip", "use --keep"},
    {"prune", "ss-channel-divisor", "use --divisor"},
    {"eval", "limit", "use --samples or --fraction"},
    {"eval", "num-fewshot", "use --shots"},
    {"run", "data", "a recipe's variables are set as in data=FILE"},
};

const char *peer_equivalent(const char *command, const char *name, size_t length) {
    for (size_t i = 0; i < sizeof equivalents / sizeof *equivalents; i++) {
        const char *known = equivalents[i].name;
        size_t same = 0;
        while (same < length && known[same] == (name[same] == '_' ? '-' : name[same]))
            same++;
        if (same == length && !known[same] && strcmp(command, equivalents[i].command) == 0)
            return equivalents[i].advice;
    }
    return NULL;
}
