#include <stdlib.h>
#include <stdio.h>
#define KNOB(name, value) (getenv(#name) ? (float)atof(getenv(#name)) : (float)(value))
