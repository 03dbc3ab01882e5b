/* probe_metrics FOLDER RECORDS writes a run's metrics. RECORDS is {"history": [...], "more":
 * [...]}. */
#include "../model/probe.h"
#include "train/metrics.h"

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    json_t *records;
    struct metrics *metrics;
    must(json_read_object(&records, arguments[2], SIZE_MAX));
    must(metrics_open(&metrics, arguments[1], json_field(records, "history")));
    const json_t *more = json_field(records, "more");
    for (size_t i = 0; i < json_array_size(more); i++)
        must(metrics_add(metrics, json_array_get(more, i)));
    must(metrics_close(metrics, PARE_OK));
    json_decref(records);
    return 0;
}
