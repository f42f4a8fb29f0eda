/* Sorts the buffers that the two loops share with what is around them. */
#include "passes/recompute/pair.h"

struct sorter {
    struct pair *pair;
    const struct record *records;
    int stamp;
};

static bool is_first_sight(const struct sorter *sorter, const struct buffer *buffer) {
    struct stand_in *mark = &sorter->pair->stand_ins[buffer->id];
    bool first = mark->trip != sorter->stamp;
    mark->trip = sorter->stamp;
    return first;
}

/* The loops touch it only through their rows, which the forward one alone writes. */
static bool is_history(const struct sorter *sorter, const struct buffer *stack) {
    const struct pair *pair = sorter->pair;
    const struct record *record = &sorter->records[stack->id];
    return stack->space == SPACE_SCRATCH && record->uses.count == 2 &&
           record->uses.items[0] == pair->forward && record->uses.items[1] == pair->backward &&
           !is_written_during(record, pair->backward, INT32_MAX);
}

static bool sort_row(const struct sorter *sorter, int loop, struct buffer *row) {
    struct pair *pair = sorter->pair;
    const struct record *record = &sorter->records[buffer_root(row)->id];
    const struct moment *moments = pair->lifetimes->moments.items;
    struct link link = {row, LINK_INPUT};
    if (is_history(sorter, row->parent))
        link.kind = LINK_HISTORY;
    else if (loop == pair->backward)
        link.kind = LINK_BACKWARD;
    else if (is_written_during(record, loop, moments[loop].end + 1))
        link.kind = LINK_OUTPUT;
    else if (is_written_during(record, loop, moments[pair->backward].end + 1))
        return false;
    if (link.kind == LINK_HISTORY && loop == pair->forward)
        pair->history_bytes += row->parent->bytes;
    return LIST_PUSH(pair->plan->arena, &pair->links, link);
}

static bool sort_buffer(const struct sorter *sorter, int loop, struct buffer *buffer) {
    struct pair *pair = sorter->pair;
    const struct moment *moments = pair->lifetimes->moments.items;
    if (buffer->space == SPACE_SLICE && buffer->loop == moments[loop].step)
        return !is_first_sight(sorter, buffer) || sort_row(sorter, loop, buffer);
    const struct span *span = &pair->lifetimes->spans[buffer->id];
    if (span->home && span->first > loop) return true;
    if (is_history(sorter, buffer)) return false;
    if (loop == pair->backward || !is_first_sight(sorter, buffer)) return true;
    const struct record *record = &sorter->records[buffer_root(buffer)->id];
    if (!is_written_during(record, loop, moments[loop].end + 1))
        return !is_written_during(record, loop, moments[pair->backward].end + 1);
    pair->carry_bytes += buffer->bytes;
    return LIST_PUSH(pair->plan->arena, &pair->carries, buffer);
}

bool take_apart(struct pair *pair, const struct record *records) {
    struct sorter sorter = {pair, records, ++*pair->trips_written};
    const int loops[] = {pair->forward, pair->backward};
    for (int side = 0; side < 2; side++) {
        const step_list *body = &step_at(pair, loops[side])->body;
        use_list uses = {0};
        for (int i = 0; i < body->count; i++) step_uses(pair->plan->arena, body->items[i], &uses);
        for (int i = 0; i < uses.count; i++)
            if (!sort_buffer(&sorter, loops[side], uses.items[i].buffer)) return false;
    }
    return !arena_failed(pair->plan->arena);
}
