#include "pipeline/launcher.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/report.h"
#include "pipeline/prefetch.h"
#include "pipeline/slurm_tools.h"
#include "shell/process.h"

static pare_status add_mpirun(struct words *words, struct words *environment, struct plan *plan,
                              const struct task *task) {
    struct arena *arena = &plan->arena;
    size_t ranks = task->resources.ranks;
    if (task->command && !process_is_on_path("mpirun")) {
        report(plan->reporter, PARE_WARNING,
               "[%s] runs in one process, not in %zu: there is no mpirun on the PATH", task->name,
               ranks);
        return PARE_OK;
    }
    TRY(prefetch_models(plan, task));
    if (prefetch_suffices(task) && !getenv("HF_HUB_OFFLINE"))
        TRY(words_add(environment, arena, "HF_HUB_OFFLINE=1"));
    /* Unbound, the ranks keep the cores that we were given, and divide them. */
    TRY(WORDS_ADD(words, arena, "mpirun", "-n", arena_printf(arena, "%zu", ranks),
                  "--oversubscribe", "--bind-to", "none"));
    return geteuid() == 0 ? words_add(words, arena, "--allow-run-as-root") : PARE_OK;
}

/* Of the allocation's poorest node. The variable reads like "8(x2),4". */
static size_t cpus_per_node(void) {
    size_t least = SIZE_MAX;
    for (const char *at = getenv("SLURM_JOB_CPUS_PER_NODE"); at; at = strchr(at, ',')) {
        at += *at == ',';
        least = size_min(least, strtoul(at, NULL, 10));
    }
    return least == SIZE_MAX ? 0 : least;
}

/* Not every cluster confines a job to its cores. */
static pare_status limit_threads(struct words *environment, struct arena *arena, size_t cpus) {
    cpu_set_t ours;
    size_t allocated = cpus_per_node();
    if (!allocated || getenv("OMP_NUM_THREADS") || sched_getaffinity(0, sizeof ours, &ours) != 0 ||
        (size_t)CPU_COUNT(&ours) <= allocated)
        return PARE_OK;
    return words_add(environment, arena, arena_printf(arena, "OMP_NUM_THREADS=%zu", cpus));
}

/* In the form of Pyxis. What the task needs in any case appears at the same path inside. */
static pare_status describe_mounts(const char **mounts, const char **working_folder,
                                   struct plan *plan, const struct task *task) {
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder))
        return fail_errno("cannot name the working folder");
    TRY(ARENA_PRINTF(&plan->arena, *working_folder, "%s", folder));
    const char *const own[] = {folder, plan->recipe_folder, plan->folder,
                               plan->options->program.path};
    *mounts = "";
    for (size_t i = 0; i < COUNT_OF(own) && own[i]; i++) {
        if (strpbrk(own[i], ",:"))
            return refuse(task->node, "%s has a comma or a colon, so no container can mount it",
                          own[i]);
        TRY(ARENA_PRINTF(&plan->arena, *mounts, "%s%s%s:%s", *mounts, i ? "," : "", own[i],
                         own[i]));
    }
    for (size_t i = 0; i < task->resources.mounts.count; i++)
        TRY(ARENA_PRINTF(&plan->arena, *mounts, "%s,%s", *mounts, task->resources.mounts.items[i]));
    return PARE_OK;
}

static pare_status add_container(struct words *words, const struct words *environment,
                                 struct plan *plan, const struct task *task) {
    struct arena *arena = &plan->arena;
    const char *mounts, *folder, *names = "--container-env=";
    TRY(describe_mounts(&mounts, &folder, plan, task));
    /* Otherwise the image's own values win. */
    for (size_t i = 0; i < environment->count; i++)
        TRY(ARENA_PRINTF(arena, names, "%s%s%.*s", names, i ? "," : "",
                         (int)strcspn(environment->items[i], "="), environment->items[i]));
    return WORDS_ADD(words, arena,
                     arena_printf(arena, "--container-image=%s", task->resources.container),
                     arena_printf(arena, "--container-mounts=%s", mounts),
                     arena_printf(arena, "--container-workdir=%s", folder), names);
}

static pare_status add_srun(struct words *words, struct words *environment, struct plan *plan,
                            const struct task *task) {
    struct arena *arena = &plan->arena;
    const struct resources *resources = &task->resources;
    size_t ranks = resources->ranks, nodes = size_min(resources->nodes, ranks);
    size_t per_node = (ranks + nodes - 1) / nodes, cpus = size_max(cpus_per_node() / per_node, 1);
    TRY(limit_threads(environment, arena, cpus));
    if (ranks == 1 && !resources->container && !resources->srun_arguments.count)
        return PARE_OK;
    TRY(WORDS_ADD(words, arena, "srun", arena_printf(arena, "--nodes=%zu", nodes),
                  arena_printf(arena, "--ntasks=%zu", ranks),
                  arena_printf(arena, "--ntasks-per-node=%zu", per_node),
                  arena_printf(arena, "--cpus-per-task=%zu", cpus), "--kill-on-bad-exit=1",
                  "--export=ALL"));
    if (ranks > 1)
        TRY(words_add(words, arena, "--mpi=pmix"));
    if (resources->container)
        TRY(add_container(words, environment, plan, task));
    return words_add_all(words, arena, resources->srun_arguments.items,
                         resources->srun_arguments.count);
}

pare_status launcher_wrap(bool *launches, struct words *arguments, struct words *environment,
                          struct plan *plan, const struct task *task) {
    struct arena *arena = &plan->arena;
    struct words words = {0};
    if (plan->options->job)
        TRY(add_srun(&words, environment, plan, task));
    else if (task->resources.ranks > 1)
        TRY(add_mpirun(&words, environment, plan, task));
    if (!(*launches = words.count > 0))
        return PARE_OK;
    if (task->command) {
        TRY(words_add_all(&words, arena, arguments->items, arguments->count));
    } else {
        /* Both launchers take words such as ":" for their own, wherever they stand. */
        const char *line;
        TRY(words_quote(&line, arguments, arena));
        TRY(WORDS_ADD(&words, arena, "/bin/sh", "-c", arena_printf(arena, "exec %s", line)));
    }
    *arguments = words;
    return PARE_OK;
}

pare_status launcher_check(struct plan *plan, const struct task *task) {
    const char *mounts, *folder;
    return task->resources.container ? describe_mounts(&mounts, &folder, plan, task) : PARE_OK;
}

bool launcher_signal_ranks(const struct task *task, pid_t launcher, int signal) {
    if (!task->stage.job)
        return process_signal_children(launcher, signal) && signal != SIGKILL;
    return slurm_call(NULL, WORDS("scancel", "--signal=TERM", task->stage.job)) == PARE_OK &&
           signal != SIGKILL;
}
