/* Shares long, independent tasks among threads that last only for the call. */
#ifndef TAUT_CODEGEN_CUDA_PARALLEL_H
#define TAUT_CODEGEN_CUDA_PARALLEL_H

enum { MOST_TASK_THREADS = 16 };

typedef void parallel_task(void *context, int index);

/* Runs the task for each index below `count`. It cannot fail: the caller takes part, and does the
 * work of any thread that does not start. */
void run_in_parallel(parallel_task *task, void *context, int count);

#endif
