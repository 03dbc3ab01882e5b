#include "text/tokenizer/steps.h"

static bool stay_together(enum split_behavior behavior, bool left_matched, bool right_matched) {
    switch (behavior) {
    case MATCH_MERGED_WITH_PREVIOUS:
        return !left_matched && right_matched;
    case MATCH_MERGED_WITH_NEXT:
        return left_matched && !right_matched;
    case MATCH_CONTIGUOUS:
        return left_matched == right_matched;
    default:
        return false;
    }
}

pare_status split_start(struct split *split, const struct step *step, struct matcher *matcher,
                        struct piece whole) {
    split->step = step;
    split->whole = whole;
    split->open = (struct segment){0};
    return search_start(&split->search, &step->pattern, matcher, whole.span);
}

pare_status split_next(struct split *split, struct piece *piece) {
    const struct step *step = split->step;
    for (;;) {
        struct segment segment = {0}, open = split->open;
        bool found;
        TRY(search_next(&split->search, &segment, &found));
        segment.matched ^= step->invert;
        if (found && stay_together(step->behavior, open.matched, segment.matched)) {
            split->open = (struct segment){open.start, segment.end, segment.matched};
            continue;
        }
        split->open = found ? segment : (struct segment){0};
        bool removed = step->behavior == MATCH_REMOVED && open.matched;
        *piece = piece_slice(split->whole, open.start, removed ? open.start : open.end);
        if (piece->span.size || !found)
            return PARE_OK;
    }
}
