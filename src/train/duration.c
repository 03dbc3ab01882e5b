#include "train/duration.h"

#include <math.h>

#include "backend/pace.h"
#include "model/walker.h"

/* Work is counted in a product's multiplications. These factors are rough. */
#define PASS_OVERHEAD 1.25
#define UPDATE_WORK 500.0 /* for each trained value; twice that if it is quantized again */
#define TRIFLING_WORK 1e11

static double forward_work(const struct model *model) {
    return model ? (double)(walk_work(model, 1) + linear_weight_count(model->head->linears)) : 0;
}

static double work_needed(const struct job *job, const struct course *course, double trained) {
    const double own = forward_work(job->model), taught = forward_work(job->teacher);
    const double steps = (double)course->optimizer.steps;
    const double trained_share = fmin(trained / (double)job->model->parameters, 1);
    const double learning = (2 + job->options.recompute + trained_share) * own + taught;
    const double scorings = ceil(steps / (double)course->eval_every) + 1;
    const double rows = steps * (double)course->batch_rows * learning +
                        scorings * (double)course->held_out_rows * (own + taught);
    return PASS_OVERHEAD * rows * (double)job->options.data.seq_length / (double)job->comm->size +
           steps * trained * UPDATE_WORK * (model_is_quantized(job->model) ? 2 : 1);
}

pare_status expected_duration(double *seconds, const struct job *job, const struct course *course,
                              uint64_t trained_values) {
    double work = work_needed(job, course, (double)trained_values), per_second;
    *seconds = 0;
    if (work < TRIFLING_WORK && !job->options.dry_run)
        return PARE_OK;
    TRY(backend_pace(job->model->backend, &per_second));
    *seconds = work / per_second;
    return PARE_OK;
}
