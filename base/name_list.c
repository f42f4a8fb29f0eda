#include "base/name_list.h"

#include <stdio.h>
#include <string.h>

enum { NAMES_SHOWN = 12 };

void list_name(struct name_list *names, const char *name) {
    char *end = names->text + strlen(names->text);
    size_t room = names->text + sizeof names->text - end;
    if (names->count < NAMES_SHOWN) snprintf(end, room, "%s\"%s\"", names->count ? ", " : "", name);
    if (names->count == NAMES_SHOWN) snprintf(end, room, "%s", " and more");
    names->count++;
}

const char *listed_names(const struct name_list *names) {
    return names->count ? names->text : "none";
}
