#include <stdio.h>
#include <stdlib.h>
#define KNOB(name, value) (getenv(#name) ? (float)atof(getenv(#name)) : (float)(value))
