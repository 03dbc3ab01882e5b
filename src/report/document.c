#include "report/document.h"

#include <locale.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/glob.h"
#include "report/sections.h"
#include "store/folder.h"

#define REPORT_FILE "report.html"

/* It never changes: a later report replaces only a file that begins so. */
#define SIGNATURE "<!DOCTYPE html>\n<!-- written by pare report -->\n"

/* Whatever might slip into the page could still neither run nor fetch anything. */
#define POLICY "default-src 'none'; style-src 'unsafe-inline'"

static pare_status show_section(struct page *page, struct dossier *dossier,
                                const struct stage_section *section) {
    size_t start = page->html.size, count = 0;
    emit(page, "<section id=\"%s\"><h2>%s</h2>", section->id, section->title);
    size_t empty = page->html.size;
    for (size_t i = 0; i < dossier->count; i++)
        if (section->concerns(&dossier->stages[i]) && count++ < MOST_SUBJECTS)
            TRY(section->show(page, dossier, &dossier->stages[i]));
    if (page->html.size == empty) {
        page->html.size = start;
        return PARE_OK;
    }
    emit_omission(page, count - size_min(count, MOST_SUBJECTS), "stages");
    emit(page, "</section>\n");
    return PARE_OK;
}

static void show_gaps(struct page *page, const struct dossier *dossier) {
    if (!dossier->gaps.count)
        return;
    emit(page, "<section id=\"gaps\"><h2>What could not be read</h2><ul>\n");
    for (size_t i = 0; i < dossier->gaps.count; i++)
        emit(page, "<li>%s</li>\n", dossier->gaps.items[i]);
    emit(page, "</ul></section>\n");
}

static pare_status compose(struct page *page, struct dossier *dossier) {
    const char *recipe = text_in(dossier->record, "recipe");
    emit(page,
         SIGNATURE "<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                   "<meta http-equiv=\"Content-Security-Policy\" content=\"" POLICY "\">\n"
                   "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                   "<title>%s · pare</title>\n<style>\n",
         dossier->title);
    emit_verbatim(page, page_style);
    emit(page, "</style></head><body><main>\n");
    show_headline(page, dossier);
    show_stages(page, dossier);
    show_tradeoff(page, dossier);
    TRY(show_section(page, dossier, &training_section));
    TRY(show_section(page, dossier, &layers_section));
    TRY(show_section(page, dossier, &shape_section));
    show_scores(page, dossier);
    show_samples(page, dossier);
    show_gaps(page, dossier);
    emit(page, "<footer>Made by pare %s%s%s</footer></main></body></html>\n",
         text_in(dossier->record, "pare"), recipe ? " from " : "", recipe);
    return page->status;
}

/* In the caller's locale, a coordinate might get a decimal comma. */
static pare_status compose_portably(struct page *page, struct dossier *dossier) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return fail(PARE_NO_MEMORY, "out of memory while writing the report");
    locale_t callers = uselocale(plain);
    pare_status status = compose(page, dossier);
    uselocale(callers);
    freelocale(plain);
    return status;
}

static pare_status check_replaceable(const char *path, bool overwrite) {
    struct stat info;
    struct mapping file;
    if (lstat(path, &info) != 0)
        return PARE_OK;
    if (!S_ISREG(info.st_mode))
        return fail(PARE_BAD_INPUT, "%s exists, and is not a plain file; choose another", path);
    if (overwrite)
        return PARE_OK;
    TRY(mapping_open(&file, path));
    bool is_report = mapping_begins_with(&file, SIGNATURE);
    mapping_close(&file);
    if (is_report)
        return PARE_OK;
    return fail(PARE_BAD_INPUT,
                "%s exists, and is not a report; give pare report another -o, or --overwrite",
                path);
}

/* The draft's name is its own, since two processes may report on one run. */
static pare_status publish(const char *path, const struct buffer *html) {
    char draft[PATH_MAX];
    TRY(path_format(draft, "%s.%ld.new", path, (long)gettid()));
    TRY(folder_make_parents(path));
    unlink(draft);
    return file_publish(draft, file_write(draft, html->text, html->size), path);
}

/* A model's report lies beside it: one more file would make it another model to a recipe. */
static pare_status write_page(char path[static PATH_MAX], struct page *page,
                              struct dossier *dossier, const char *folder,
                              const pare_report_options *options) {
    TRY(dossier_open(dossier, folder));
    if (options->output)
        TRY(path_format(path, "%s", options->output));
    else
        TRY(path_format(path, "%s%s" REPORT_FILE, folder, dossier->is_run ? "/" : "."));
    TRY(check_replaceable(path, options->overwrite));
    TRY(compose_portably(page, dossier));
    return publish(path, &page->html);
}

pare_status document_write(char path[static PATH_MAX], size_t *gaps,
                           const pare_report_options *options, struct backend *backend,
                           const pare_reporter *reporter) {
    static const char *const pages[] = {"*.html", "*.htm"};
    char folder[PATH_MAX];
    if (options->output && !matches_any((pare_names){pages, COUNT_OF(pages)}, options->output))
        return fail(PARE_BAD_OPTION, "output must be a file whose name ends in .html, not '%s'",
                    options->output);
    if (!realpath(options->folder, folder))
        return fail_errno("cannot open %s", options->folder);
    if (!path_is_folder(folder))
        return fail(PARE_BAD_INPUT, "%s is a file; name the folder of a run", options->folder);
    struct dossier dossier = {.backend = backend, .reporter = reporter};
    struct page page = {0};
    pare_status status = write_page(path, &page, &dossier, folder, options);
    *gaps = dossier.gaps.count;
    dossier_close(&dossier);
    mem_free(page.html.text);
    return status;
}
