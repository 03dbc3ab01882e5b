/* How each task's records become questions. Each is a `read` of struct benchmark. */
#ifndef PARE_EVAL_TASKS_SHAPES_H
#define PARE_EVAL_TASKS_SHAPES_H

#include "eval/tasks/reader.h"
#include "eval/tasks/task.h"

pare_status read_mmlu(struct question_reader *reader, struct question *question);
pare_status read_hellaswag(struct question_reader *reader, struct question *question);
pare_status read_arc(struct question_reader *reader, struct question *question);
pare_status read_piqa(struct question_reader *reader, struct question *question);
pare_status read_lambada(struct question_reader *reader, struct question *question);
pare_status read_gsm8k(struct question_reader *reader, struct question *question);

#endif
