/* One entry on its way through a device, and what it reports turned into an error. */
#ifndef TAUT_RUNTIME_JOB_H
#define TAUT_RUNTIME_JOB_H

#include "runtime/device.h"
#include "runtime/tensor.h"

/* Sets up a job with its state in place, room for its reports, and nothing else bound. */
bool make_job(struct arena *arena, const struct entry_descriptor *entry,
              const struct tensor_set *state, struct job *job);

/* Runs one of the jobs that the runner was prepared for. */
taut_status run_job(const struct device_driver *driver, void *runner, const struct job *jobs,
                    int index, struct error *error);

/* The status for a report through a port of this role, or TAUT_OK if the role is not a report's. */
taut_status report_status(int64_t role);

#endif
