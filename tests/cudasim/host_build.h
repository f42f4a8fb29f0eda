/* Builds a kernel's text for the host, with a call of access.c before every load and store. */
#ifndef TAUT_TESTS_CUDASIM_HOST_BUILD_H
#define TAUT_TESTS_CUDASIM_HOST_BUILD_H

/* A handle for dlsym, or NULL after a complaint. For each global function NAME, the library has
 * `void NAME_thread(void *const *arguments)`, and `int NAME_limits[2]`: the number of its
 * arguments, which must be pointers, and its launch bound. */
void *build_for_host(const char *source);

#endif
