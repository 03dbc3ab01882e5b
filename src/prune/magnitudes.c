#include "prune/magnitudes.h"

#include <math.h>

pare_status magnitudes_open(struct magnitudes *m, const struct study *study, struct room *room,
                            size_t columns) {
    *m = (struct magnitudes){study, .columns = columns};
    TRY(ON_HOST(room, m->values, longest_row(study->rows, study->rows->count) * columns));
    TRY(ON_HOST(room, m->sums, columns));
    return ON_HOST(room, m->squared_means, columns);
}

static void end_row(struct magnitudes *m) {
    for (size_t i = 0; m->counted && i < m->columns; i++) {
        m->squared_means[i] += pow(m->sums[i] / (double)m->counted, 2);
        m->sums[i] = 0;
    }
    m->counted = 0;
    m->row++;
}

pare_status magnitudes_add(struct magnitudes *m, const float *values,
                           const struct passage *passage) {
    size_t columns = m->columns;
    TRY(RUN(m->study->model->backend, download, m->values, values,
            passage->tokens * columns * sizeof *values));
    for (size_t at = 0; at < passage->tokens; at++) {
        size_t token = passage->places ? passage->places[at] : passage->first + at;
        float share = passage->shares ? passage->shares[at] : 1;
        while (token >= m->study->rows->ends[m->row])
            end_row(m);
        if (!is_counted(m->study, token))
            continue;
        m->counted++;
#pragma omp simd
        for (size_t i = 0; i < columns; i++)
            m->sums[i] += share * fabsf(m->values[at * columns + i]);
    }
    return PARE_OK;
}

pare_status magnitudes_finish(struct magnitudes *m, float *scores) {
    end_row(m);
    TRY(comm_reduce(m->study->comm, m->squared_means, m->columns, REDUCE_SUM));
    for (size_t i = 0; i < m->columns; i++)
        scores[i] = (float)sqrt(m->squared_means[i]);
    return PARE_OK;
}
