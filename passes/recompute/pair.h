/* A loop and the loop that reverses it, taken apart so that single trips can be written elsewhere.
 */
#ifndef TAUT_PASSES_RECOMPUTE_PAIR_H
#define TAUT_PASSES_RECOMPUTE_PAIR_H

#include "passes/recompute/record.h"

/* A row that one of the two loops walks. */
struct link {
    struct buffer *row;
    enum link_kind {
        LINK_INPUT,    /* the forward loop reads it */
        LINK_OUTPUT,   /* the forward loop writes it, for more than the backward loop */
        LINK_HISTORY,  /* of either loop */
        LINK_BACKWARD, /* any other of the backward loop's */
    } kind;
};

/* What a trip being written does with a buffer of the loops. One is kept for each id. */
struct stand_in {
    int trip; /* that set it */
    struct buffer *buffer;
    bool disposable; /* nothing after the trip reads it */
    bool read;       /* by a later step of the trip */
};

struct pair {
    struct plan *plan;
    const struct target *target;
    const struct lifetimes *lifetimes;
    struct stand_in *stand_ins;
    int *trips_written;

    int forward, backward; /* their moments */
    LIST(struct link) links;
    buffer_list carries; /* all that the forward loop writes in place */
    int64_t carry_bytes, history_bytes;
};

static inline struct step *step_at(const struct pair *pair, int moment) {
    return pair->lifetimes->moments.items[moment].step;
}

/* Given the fields up to `backward`, fills in the rest. False if the forward loop could not be run
 * again at the time of the backward one. */
bool take_apart(struct pair *pair, const struct record *records);

enum trip_kind {
    TRIP_FIRST,   /* advances the carries, and writes the outputs */
    TRIP_AGAIN,   /* only advances the carries */
    TRIP_REVERSE, /* makes one trip's history, spoiling the carries, and runs the backward trip */
};

/* Appends a trip that uses these for the pair's carries and for the rows of its links. */
void write_trip(const struct pair *pair, enum trip_kind kind, struct buffer *const *carries,
                struct buffer *const *rows, step_list *steps);

#endif
