/* From a row of logits to a few tokens that stand for it. */
#include "backend/cpu/kernels/softmax.h"

/* Logits with their ids, as a heap that has the least likely on top. */
struct shortlist {
    float *logits;
    int32_t *ids;
    size_t count;
};

static bool ranks_lower(struct shortlist list, size_t a, size_t b) {
    return list.logits[a] < list.logits[b] ||
           (list.logits[a] == list.logits[b] && list.ids[a] > list.ids[b]);
}

static void exchange(struct shortlist list, size_t a, size_t b) {
    float logit = list.logits[a];
    int32_t id = list.ids[a];
    list.logits[a] = list.logits[b];
    list.ids[a] = list.ids[b];
    list.logits[b] = logit;
    list.ids[b] = id;
}

static void sink(struct shortlist list, size_t at) {
    for (size_t child; (child = 2 * at + 1) < list.count; at = child) {
        child += child + 1 < list.count && ranks_lower(list, child + 1, child);
        if (!ranks_lower(list, child, at))
            return;
        exchange(list, at, child);
    }
}

/* Leaves the list in order, the likeliest first. */
static void find_likeliest(struct shortlist list, const float *logits, size_t count) {
    for (size_t i = 0; i < list.count; i++) {
        list.logits[i] = logits[i];
        list.ids[i] = (int32_t)i;
    }
    for (size_t i = list.count / 2; i-- > 0;)
        sink(list, i);
    for (size_t first = list.count; first < count; first += LANES) {
        if (lane_max(load_logits(logits + first, count - first)) <= list.logits[0])
            continue;
        for (size_t i = first; i < size_min(first + LANES, count); i++)
            if (logits[i] > list.logits[0]) {
                list.logits[0] = logits[i];
                list.ids[0] = (int32_t)i;
                sink(list, 0);
            }
    }
    while (list.count > 1) {
        exchange(list, 0, --list.count);
        sink(list, 0);
    }
}

static void keep_likeliest(const struct thinning *job, size_t row, float top) {
    const struct sparse_rows *result = &job->result;
    float *logits = job->logits + row * job->vocabulary;
    struct shortlist list = {result->probabilities + row * result->width,
                             result->ids + row * result->width,
                             size_min(result->width, job->vocabulary)};
    find_likeliest(list, logits, job->vocabulary);
    double kept = 0;
    for (size_t i = 0; i < list.count; i++) {
        kept += exp(((double)list.logits[i] - top) / job->temperature);
        logits[list.ids[i]] = -FLT_MAX;
    }
    double rest = sum_softmax(logits, NULL, job->vocabulary, top, job->temperature).weight;
    for (size_t i = 0; i < list.count; i++)
        list.logits[i] =
            (float)(exp(((double)list.logits[i] - top) / job->temperature) / (kept + rest));
    result->counts[row] = (uint32_t)list.count;
    result->tails[row] = (float)(rest / (kept + rest));
}

static void keep_drawn(const struct thinning *job, size_t row, float top) {
    const struct sparse_rows *result = &job->result;
    size_t first = row * result->width, count = 0;
    int32_t *ids = result->ids + first;
    float *shares = result->probabilities + first;
    struct lottery lottery =
        start_lottery(job->logits + row * job->vocabulary, job->vocabulary, top, job->temperature);
    for (size_t i = 0; i < result->width; i++) {
        int32_t id = (int32_t)draw_token(&lottery, job->draws[first + i]);
        if (count == 0 || id > ids[count - 1]) {
            ids[count] = id;
            shares[count++] = 0;
        }
        shares[count - 1]++;
    }
    for (size_t i = 0; i < count; i++)
        shares[i] /= (float)result->width;
    result->counts[row] = (uint32_t)count;
    result->tails[row] = 0;
}

void AT_LEVEL(thin_row)(const struct thinning *job, size_t row) {
    float top = find_top(job->logits + row * job->vocabulary, job->vocabulary).logit;
    if (isnan(top))
        job->result.counts[row] = 0;
    else if (job->draws)
        keep_drawn(job, row, top);
    else
        keep_likeliest(job, row, top);
}
