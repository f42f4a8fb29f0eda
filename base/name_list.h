/* The first few of any number of names, in quotes, for an error to mention. */
#ifndef TAUT_BASE_NAME_LIST_H
#define TAUT_BASE_NAME_LIST_H

#include "base/error.h"

/* Starts zeroed. It needs no arena, so that a step can fail without allocating. */
struct name_list {
    int count; /* of all the names, shown or not */
    char text[ERROR_CAPACITY / 4];
};

void list_name(struct name_list *names, const char *name);
/* Such as `"a", "b" and more`, or `none`. */
const char *listed_names(const struct name_list *names);

#endif
