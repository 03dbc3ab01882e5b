#include "model/written_rows.h"

#include <xxhash.h>

#include "base/random.h"
#include "base/report.h"
#include "model/chapter_file.h"
#include "text/row_packer.h"

/* Any constants that no other user of the seed takes as its streams. */
#define TRAINING_STREAM 0x77726974U
#define HELD_OUT_STREAM 0x68656C64U

/* Every other chapter doubles in size, so that little is written in vain for a few rows. The
 * largest keeps the decoder's lanes busy, and is still no great loss to a run that is killed. */
#define TEXTS_IN_FIRST_CHAPTER ((size_t)16)
#define DOUBLINGS ((size_t)4)

struct book {
    const struct written_request *request;
    struct author *author;
    struct row_packer packer;
    struct chapter chapter;
    size_t chats, documents;
    size_t unpacked_tokens; /* written for the chapter in hand */
};

static pare_status show_progress(const struct book *book) {
    const struct row_packer *packer = &book->packer;
    size_t total = packer->limit * packer->length;
    size_t done = packer->rows * packer->length + packer->stream.rows.tokens.count;
    return report_progress(
        book->request->reporter,
        book->request->held_out ? "writing held-out text" : "writing training text", "tokens",
        row_packer_is_done(packer) ? total : size_min(done + book->unpacked_tokens, total - 1),
        total);
}

static pare_status count_token(void *user, size_t prompt) {
    (void)prompt;
    struct book *book = user;
    book->unpacked_tokens++;
    return show_progress(book);
}

/* The job that owns the folder vouches for the teacher's weights. */
static uint64_t identity_of(const struct author *author, uint64_t seed) {
    uint64_t facts[] = {author->length,
                        author->vocabulary,
                        author->train_on_prompts,
                        author->question_tokens,
                        author->teacher->parameters,
                        tokenizer_vocabulary_hash(author->tokenizer)};
    return XXH3_64bits_withSeed(facts, sizeof facts, seed);
}

static pare_status get_chapter(struct book *book, size_t number) {
    const struct written_request *request = book->request;
    uint64_t seed =
        random_bits(request->seed, request->held_out ? HELD_OUT_STREAM : TRAINING_STREAM, number);
    size_t count = TEXTS_IN_FIRST_CHAPTER << size_min(number / 2, DOUBLINGS);
    if (!request->folder)
        return author_write(book->author, &book->chapter, seed, count);
    char path[PATH_MAX];
    uint64_t identity = identity_of(book->author, seed);
    TRY(path_format(path, "%s/written-%s-%05zu", request->folder,
                    request->held_out ? "held-out" : "training", number));
    TRY(chapter_load(&book->chapter, path, identity, book->author->vocabulary));
    if (book->chapter.texts.rows.count)
        return PARE_OK;
    TRY(author_write(book->author, &book->chapter, seed, count));
    return chapter_save(&book->chapter, path, identity);
}

static struct example text_at(const struct sequences *texts, size_t index) {
    size_t start = row_start(&texts->rows, index);
    return (struct example){texts->rows.tokens.ids + start, texts->is_target + start,
                            row_length(&texts->rows, index)};
}

/* A chat goes in whole wherever the next one fits, and documents fill the rest. */
static pare_status pack_chapter(struct book *book) {
    const struct chapter *chapter = &book->chapter;
    struct row_packer *packer = &book->packer;
    struct example document = {0};
    for (size_t chat = 0, next = chapter->chats; !row_packer_is_done(packer);) {
        size_t room = row_packer_stream_room(packer);
        if (chat < chapter->chats && text_at(&chapter->texts, chat).count <= room) {
            TRY(row_packer_stream(packer, text_at(&chapter->texts, chat++)));
            book->chats++;
            continue;
        }
        if (!document.count && next == chapter->texts.rows.count)
            break;
        if (!document.count) {
            document = text_at(&chapter->texts, next++);
            book->documents++;
        }
        size_t piece = size_min(document.count, room);
        TRY(row_packer_stream(packer, (struct example){document.ids, NULL, piece}));
        document = (struct example){document.ids + piece, NULL, document.count - piece};
    }
    return PARE_OK;
}

static pare_status write_book(struct book *book) {
    TRY(show_progress(book));
    for (size_t number = 0; !row_packer_is_done(&book->packer); number++) {
        TRY(get_chapter(book, number));
        TRY(pack_chapter(book));
        book->unpacked_tokens = 0;
        TRY(show_progress(book));
    }
    report(book->request->reporter, PARE_NOTE,
           "the teacher wrote %zu %s rows: %zu documents and %zu chats", book->packer.rows,
           book->request->held_out ? "held-out" : "training", book->documents, book->chats);
    return PARE_OK;
}

pare_status written_rows(struct corpus *corpus, struct author *author,
                         const struct written_request *request) {
    struct book book = {
        .request = request,
        .author = author,
        .packer = {.corpus = corpus, .length = author->length, .limit = request->rows},
    };
    author->on_token = count_token;
    author->user = &book;
    pare_status status = request->rows ? write_book(&book) : PARE_OK;
    author->on_token = NULL;
    author->user = NULL;
    row_packer_free(&book.packer);
    sequences_free(&book.chapter.texts);
    return status;
}
