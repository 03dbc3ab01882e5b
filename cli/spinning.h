#ifndef PARE_CLI_SPINNING_H
#define PARE_CLI_SPINNING_H

/* GNU OpenMP's idle threads spin for milliseconds. On free cores that is fastest, above all in a
 * virtual machine, where waking a thread is slow. But when another program has one of the cores,
 * spinning starves the thread that is waited for, and decoding slows tenfold. The runtime reads its
 * setting only as it loads, so on a busy machine this sets it and starts the program again. */
void limit_spinning(char **arguments);

#endif
