/* probe_corpus MODEL DATA SEQ_LENGTH [samples=N] [no_eval] [eval_samples=N] [eval_data=FILE]
 * [train_on_prompts] [teacher_tokens=N] [folder=FOLDER] [seed=N]: prints the rows that training
 * would get, as JSON. With "-" for DATA, the model writes them. */
#include "../model/probe.h"
#include "train/data.h"

static void print_message(void *user, pare_severity severity, const char *text) {
    (void)user;
    fprintf(stderr, "pare: %s: %s\n", severity == PARE_WARNING ? "warning" : "note", text);
}

static const char *value_of(const char *argument, const char *key) {
    return strncmp(argument, key, strlen(key)) == 0 ? argument + strlen(key) : NULL;
}

static void read_setting(struct data_request *request, const char *argument) {
    pare_data_options *options = &request->options;
    if (value_of(argument, "samples="))
        options->samples = strtoull(value_of(argument, "samples="), NULL, 10);
    else if (value_of(argument, "eval_samples="))
        options->eval_samples = strtoull(value_of(argument, "eval_samples="), NULL, 10);
    else if (value_of(argument, "teacher_tokens="))
        options->teacher_tokens = strtoull(value_of(argument, "teacher_tokens="), NULL, 10);
    else if (value_of(argument, "seed="))
        request->seed = strtoull(value_of(argument, "seed="), NULL, 10);
    else if (value_of(argument, "eval_data="))
        options->eval_data = value_of(argument, "eval_data=");
    else if (value_of(argument, "folder="))
        request->folder = value_of(argument, "folder=");
    else if (strcmp(argument, "no_eval") == 0)
        options->no_eval = true;
    else if (strcmp(argument, "train_on_prompts") == 0)
        options->train_on_prompts = true;
    else
        must(fail(PARE_BAD_OPTION, "there is no setting %s", argument));
}

static void print_sequence(const struct sequences *row, size_t index) {
    size_t start = row_start(&row->rows, index), end = row->rows.ends[index];
    fputs(index ? ", {\"ids\": [" : "{\"ids\": [", stdout);
    for (size_t i = start; i < end; i++)
        printf(i > start ? ",%d" : "%d", row->rows.tokens.ids[i]);
    fputs("], \"targets\": [", stdout);
    for (size_t i = start; i < end; i++)
        printf(i > start ? ",%d" : "%d", row->is_target[i]);
    fputs("]}", stdout);
}

static void print_corpus(const struct corpus *corpus) {
    struct sequences row = {0};
    for (size_t i = 0; i < corpus_size(corpus).rows; i++) {
        sequences_clear(&row);
        must(corpus_read(corpus, i, &row));
        fputs(i ? ",\n[" : "[", stdout);
        for (size_t j = 0; j < row.rows.count; j++)
            print_sequence(&row, j);
        putchar(']');
    }
    sequences_free(&row);
}

int main(int count, char **arguments) {
    if (count < 4)
        return 2;
    struct model *model = probe_open((char *[]){arguments[0], arguments[1], "fp32"});
    struct data_request request = {
        .options = {.data = strcmp(arguments[2], "-") == 0 ? NULL : arguments[2],
                    .seq_length = strtoull(arguments[3], NULL, 10)},
        .model = model,
        .teacher = model,
        .default_rows = 4,
        .reporter = &(pare_reporter){.message = print_message},
    };
    for (int i = 4; i < count; i++)
        read_setting(&request, arguments[i]);
    must(tokenizer_open(&request.tokenizer, model->checkpoint.location.folder, 1));

    struct corpora corpora;
    must(training_data(&corpora, &request));
    fputs("{\"training\": [", stdout);
    print_corpus(corpora.training);
    fputs("],\n\"held_out\": [", stdout);
    print_corpus(corpora.held_out);
    puts("]}");
    corpora_close(&corpora);
    tokenizer_close(request.tokenizer);
    probe_close(model);
    return 0;
}
