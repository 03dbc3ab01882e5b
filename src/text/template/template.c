#include "text/template/template.h"

#include "text/template/builtin.h"
#include "text/template/evaluate.h"
#include "text/template/parser.h"

#define LARGEST_SOURCE MIB

pare_status template_parse(struct template_program *program, struct span source, const char *name) {
    TRY(ARENA_PRINTF(&program->arena, program->name, "%s", name));
    if (source.size > LARGEST_SOURCE)
        return fail(PARE_BAD_INPUT, "%s has %zu bytes; the limit for a template is %zu", name,
                    source.size, LARGEST_SOURCE);
    struct lexemes lexemes = {0};
    int line = 0;
    pare_status status = lexemes_read(&lexemes, &line, &program->arena, source);
    if (status == PARE_OK) {
        struct parser parser = {.arena = &program->arena, .next = lexemes.items};
        status = parse_template(&parser, &program->root);
        line = parser.next->line;
    }
    mem_free(lexemes.items);
    if (status == PARE_OK)
        status = scopes_resolve(program, &line);
    return error_within(status, "%s, line %d", name, line);
}

void template_free(struct template_program *program) {
    arena_free(&program->arena);
    mem_free(program->globals);
    *program = (struct template_program){0};
}

static pare_status read_globals(struct machine *machine, const struct template_program *program,
                                const json_t *variables) {
    TRY(MACHINE_ALLOC(machine, machine->globals, program->global_count));
    for (size_t i = 0; i < program->global_count; i++) {
        struct span name = program->globals[i];
        const json_t *given = json_object_getn(variables, name.text, name.size);
        if (given)
            TRY(value_from_json(machine, &machine->globals[i], given));
        else
            machine->globals[i] = builtin_function(name);
    }
    return PARE_OK;
}

static pare_status run(struct machine *machine, const struct template_program *program,
                       const json_t *variables) {
    TRY(read_globals(machine, program, variables));
    TRY(execute(machine, program->root));
    TRY(buffer_reserve(&machine->text, 1));
    machine->text.text[machine->text.size] = '\0';
    return PARE_OK;
}

pare_status template_render(const struct template_program *program, const json_t *variables,
                            time_t now, struct rendering *rendering) {
    max_align_t first_chunk[16 * KIB / sizeof(max_align_t)]; /* most chats need no other */
    struct machine machine = {.text = {rendering->text, 0, rendering->capacity},
                              .rendering = rendering,
                              .unused = (char *)first_chunk,
                              .unused_size = sizeof first_chunk,
                              .now = now};
    rendering->generated_count = 0;
    pare_status status = run(&machine, program, variables);
    arena_free(&machine.chunks);
    rendering->text = machine.text.text;
    rendering->capacity = machine.text.capacity;
    rendering->size = status == PARE_OK ? machine.text.size : 0;
    if (status != PARE_OK || machine.lost_generation)
        rendering->generated_count = 0;
    return machine.failed_line
               ? error_within(status, "%s, line %d", program->name, machine.failed_line)
               : error_within(status, "%s", program->name);
}
