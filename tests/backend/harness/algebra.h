/* What the checks of factorizations and of searches share. */
#ifndef PARE_TESTS_HARNESS_ALGEBRA_H
#define PARE_TESTS_HARNESS_ALGEBRA_H

#include "harness.h"

/* Positive definite, with correlated columns of unequal size, as a layer's inputs give. */
float *random_hessian(struct trial *trial, size_t size);

/* A copy on the device, with NaN above the diagonal. */
float *lower_to_device(struct trial *trial, const float *matrix, size_t size);

/* On the device, without a ridge. */
float *device_factor(struct trial *trial, const float *matrix, size_t size);

uint32_t *random_order(struct trial *trial, size_t count);

#endif
