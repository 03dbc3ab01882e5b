#ifndef PARE_CLI_SPINNING_H
#define PARE_CLI_SPINNING_H

/* GNU OpenMP's idle threads spin for milliseconds. When another program has one of the cores, that
 * starves the thread that they wait for, and decoding slows tenfold. The runtime reads its setting
 * only as it loads, so this sets it and starts the program again, unless the user chose one. */
void limit_spinning(char **arguments);

#endif
