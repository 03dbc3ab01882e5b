#include "eval/exam.h"

#include <math.h>
#include <stdlib.h>

#include "base/report.h"
#include "eval/tasks/files.h"
#include "eval/tasks/twister.h"
#include "eval/tasks/wording.h"

struct examiner {
    const struct exam_request *request;
    struct exam *exam;
    struct file_list files, shot_files;
    struct questions examples; /* that shots are taken from */
    struct twister twister;
    size_t *shots;
    char *opening; /* the text of BOS, else of EOS; may be NULL */
    struct buffer text;
    struct tokens ids;
    size_t cut; /* questions whose prompts did not fit */
};

size_t subject_end(const struct questions *questions, size_t first) {
    size_t end = first + 1;
    while (end < questions->count &&
           strcmp(questions->items[end].subject, questions->items[first].subject) == 0)
        end++;
    return end;
}

static int compare_questions(const void *left, const void *right) {
    const struct question *a = left, *b = right;
    int order = strcmp(a->subject, b->subject);
    if (!order)
        order = strcmp(a->path, b->path);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

static pare_status read_files(struct questions *questions, const struct benchmark *task,
                              const struct file_list *files) {
    for (size_t i = 0; i < files->count; i++)
        TRY(questions_read(questions, task, files->paths[i]));
    qsort(questions->items, questions->count, sizeof *questions->items, compare_questions);
    for (size_t i = 1; i < questions->count; i++) {
        const struct question *a = &questions->items[i - 1], *b = a + 1;
        if (strcmp(a->subject, b->subject) == 0 && strcmp(a->path, b->path) != 0)
            return fail(PARE_BAD_INPUT, "%s and %s both hold questions about %s; keep one there",
                        a->path, b->path, a->subject);
    }
    return PARE_OK;
}

static void keep_first(struct questions *questions, const struct exam_request *request) {
    size_t kept = 0;
    for (size_t first = 0, end; first < questions->count; first = end) {
        end = subject_end(questions, first);
        size_t count = end - first;
        if (request->fraction > 0)
            count = (size_t)ceil((double)count * request->fraction);
        if (request->samples)
            count = size_min(count, request->samples);
        memmove(questions->items + kept, questions->items + first, count * sizeof(struct question));
        kept += count;
    }
    questions->count = kept;
}

static bool is_same_question(const struct question *a, const struct question *b) {
    bool same = span_equals(a->prompt, b->prompt) && a->answer == b->answer &&
                a->choice_count == b->choice_count;
    for (size_t i = 0; same && i < a->choice_count; i++)
        same = span_equals(a->choices[i], b->choices[i]);
    return same;
}

static pare_status take_first_shots(struct examiner *examiner, const char *subject) {
    const struct questions *examples = &examiner->examples;
    size_t wanted = examiner->request->shots, count = 0;
    for (size_t i = 0; i < examples->count && count < wanted; i++)
        if (strcmp(examples->items[i].subject, subject) == 0)
            examiner->shots[count++] = i;
    if (count == wanted)
        return PARE_OK;
    return fail(PARE_BAD_INPUT, "%zu shots were asked for, but the %s split has only %zu about %s",
                wanted, examiner->request->task->shot_split, count, subject);
}

static pare_status draw_shots(struct examiner *examiner, const struct question *question) {
    const struct questions *examples = &examiner->examples;
    size_t wanted = examiner->request->shots, *shots = examiner->shots;
    bool spare = examiner->request->task->shot_rule == SHOTS_DRAWN_WITH_SPARE;
    if (examples->count < wanted + spare)
        return fail(PARE_BAD_INPUT,
                    "%zu shots are drawn from at least %zu questions, but %s has %zu", wanted,
                    wanted + spare, examples->items->path, examples->count);
    TRY(twister_sample(&examiner->twister, shots, wanted + spare, examples->count));
    for (size_t i = 0; spare && i < wanted; i++)
        if (is_same_question(&examples->items[shots[i]], question)) {
            memmove(shots + i, shots + i + 1, (wanted - i) * sizeof *shots);
            break;
        }
    return PARE_OK;
}

static pare_status append_choice(struct buffer *text, const struct question *question, size_t i) {
    TRY(buffer_append(text, SPAN(" ")));
    return buffer_append(text, question->choices[i]);
}

static pare_status write_heading(struct buffer *text, const char *subject) {
    TRY(buffer_append(text,
                      SPAN("The following are multiple choice questions (with answers) about ")));
    for (const char *at = subject; *at; at++)
        TRY(buffer_append(text, *at == '_' ? SPAN(" ") : (struct span){at, 1}));
    return buffer_append(text, SPAN(".\n\n"));
}

static pare_status write_prompt(struct examiner *examiner, const struct question *question) {
    struct buffer *text = &examiner->text;
    text->size = 0;
    if (examiner->request->task->has_subjects)
        TRY(write_heading(text, question->subject));
    if (examiner->request->task->shot_rule == SHOTS_FIRST)
        TRY(take_first_shots(examiner, question->subject));
    else if (examiner->request->shots)
        TRY(draw_shots(examiner, question));
    for (size_t i = 0; i < examiner->request->shots; i++) {
        const struct question *shot = &examiner->examples.items[examiner->shots[i]];
        TRY(buffer_append(text, shot->prompt));
        TRY(append_choice(text, shot, shot->answer));
        TRY(buffer_append(text, SPAN("\n\n")));
    }
    return buffer_append(text, question->prompt);
}

/* With the tokenizer's special tokens, unless the text spells out its own BOS. */
static pare_status encode(struct examiner *examiner, struct span text) {
    bool opened = examiner->opening && span_starts_with(text, span_of(examiner->opening));
    examiner->ids.count = 0;
    return tokenizer_encode(examiner->request->tokenizer, &examiner->ids, text.text, text.size,
                            !opened);
}

static pare_status add_open_question(struct examiner *examiner) {
    const struct tokens *ids = &examiner->ids;
    TRY(encode(examiner, buffer_span(&examiner->text)));
    size_t kept = size_min(ids->count, examiner->request->context - SOLUTION_TOKENS);
    examiner->cut += kept < ids->count;
    return rows_append(&examiner->exam->prompts, ids->ids + ids->count - kept, kept);
}

/* A choice is tokenized together with its prompt, and gets what lies past the prompt's own count.
 */
static pare_status add_choices(struct examiner *examiner, const struct question *question) {
    const struct tokens *ids = &examiner->ids;
    size_t prompt_size = examiner->text.size, context = examiner->request->context, longest = 0;
    TRY(encode(examiner, stripped_right(buffer_span(&examiner->text))));
    size_t prompt_length = ids->count;
    if (!prompt_length)
        return fail(PARE_BAD_INPUT, "the prompt has no tokens");
    TRY(rows_append(&examiner->exam->prompts, ids->ids, prompt_length));
    for (size_t i = 0; i < question->choice_count; i++) {
        examiner->text.size = prompt_size;
        TRY(append_choice(&examiner->text, question, i));
        TRY(encode(examiner, buffer_span(&examiner->text)));
        if (ids->count <= prompt_length)
            return fail(PARE_BAD_INPUT, "choice %zu adds no token to the prompt", i + 1);
        if (ids->count - prompt_length > context)
            return fail(PARE_BAD_INPUT, "choice %zu has %zu tokens, but the model's context is %zu",
                        i + 1, ids->count - prompt_length, context);
        TRY(rows_append(&examiner->exam->endings, ids->ids + prompt_length,
                        ids->count - prompt_length));
        longest = size_max(longest, ids->count);
    }
    examiner->cut += longest - 1 > context;
    return PARE_OK;
}

/* Once the rows have stopped moving. */
static pare_status link_continuations(struct exam *exam, size_t context) {
    TRY(ALLOC(exam->continuations, exam->endings.count));
    for (size_t i = 0, choice = 0; i < exam->questions.count; i++)
        for (size_t j = 0; j < exam->questions.items[i].choice_count; j++, choice++) {
            size_t length = row_length(&exam->endings, choice);
            size_t kept = size_min(row_length(&exam->prompts, i), context + 1 - length);
            exam->continuations[choice] = (struct continuation){
                exam->prompts.tokens.ids + exam->prompts.ends[i] - kept,
                exam->endings.tokens.ids + row_start(&exam->endings, choice), kept, length};
        }
    return PARE_OK;
}

static pare_status read_questions(struct examiner *examiner) {
    const struct exam_request *request = examiner->request;
    TRY(find_question_files(&examiner->files, request->task, request->data));
    TRY(read_files(&examiner->exam->questions, request->task, &examiner->files));
    keep_first(&examiner->exam->questions, request);
    if (!request->shots)
        return PARE_OK;
    twister_seed(&examiner->twister, request->seed);
    TRY(ALLOC(examiner->shots, request->shots + 1));
    TRY(find_shot_files(&examiner->shot_files, request->task, request->shot_data, request->data,
                        &examiner->files));
    return read_files(&examiner->examples, request->task, &examiner->shot_files);
}

static pare_status run(struct examiner *examiner) {
    const struct exam_request *request = examiner->request;
    const struct questions *questions = &examiner->exam->questions;
    bool open_ended = request->task->kind == TASK_SOLUTION;
    if (open_ended && request->context <= SOLUTION_TOKENS)
        return fail(PARE_UNSUPPORTED, "%s writes %zu tokens, but the model's context is only %zu",
                    request->task->name, SOLUTION_TOKENS, request->context);
    TRY(read_questions(examiner));
    int32_t opening = tokenizer_bos(request->tokenizer);
    size_t size;
    if (opening != NO_TOKEN || (opening = tokenizer_eos(request->tokenizer)) != NO_TOKEN)
        TRY(tokenizer_decode(request->tokenizer, &examiner->opening, &size, &opening, 1, false));
    for (size_t i = 0; i < questions->count; i++) {
        const struct question *question = &questions->items[i];
        TRY(report_progress(request->reporter, "prompting", "questions", i, questions->count));
        TRY(write_prompt(examiner, question));
        TRY(error_within(open_ended ? add_open_question(examiner) : add_choices(examiner, question),
                         "%s:%zu", question->path, question->line));
    }
    TRY(report_progress(request->reporter, "prompting", "questions", questions->count,
                        questions->count));
    if (examiner->cut)
        report(request->reporter, PARE_WARNING,
               "%zu of %zu prompts lose their start, to fit the model's context of %zu tokens",
               examiner->cut, questions->count, request->context);
    return open_ended ? PARE_OK : link_continuations(examiner->exam, request->context);
}

pare_status exam_open(struct exam *exam, const struct exam_request *request) {
    *exam = (struct exam){.task = request->task, .tokenizer = request->tokenizer};
    struct examiner examiner = {.request = request, .exam = exam};
    pare_status status = run(&examiner);
    file_list_free(&examiner.files);
    file_list_free(&examiner.shot_files);
    questions_free(&examiner.examples);
    mem_free(examiner.shots);
    mem_free(examiner.opening);
    buffer_free(&examiner.text);
    tokens_free(&examiner.ids);
    return status;
}

void exam_close(struct exam *exam) {
    questions_free(&exam->questions);
    rows_free(&exam->prompts);
    rows_free(&exam->endings);
    mem_free(exam->continuations);
    *exam = (struct exam){0};
}
