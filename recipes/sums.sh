#!/bin/sh
# Usage: sums.sh FOLDER
#
# Writes questions about the sum of two numbers from 10 to 49: train.jsonl and unseen.jsonl. A pair
# of numbers is in only one of the two, in either order.
set -eu

mkdir -p "$1"
cd "$1"
awk 'BEGIN {
    for (a = 10; a < 50; a++)
        for (b = 10; b < 50; b++) {
            low = a < b ? a : b
            high = a + b - low
            # Scatters a sixth of the pairs over all sums and carries.
            file = (low * 61 + high) * 2654435761 % 4093 % 6 ? "train.jsonl" : "unseen.jsonl"
            printf "{\"question\": \"What is %d + %d?\", \"answer\": \"%d\"}\n", a, b, a + b > file
        }
}'
