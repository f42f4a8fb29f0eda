/* A node before the first variable cannot depend on any of them, so the search stops there. */
#include "passes/derivative/region.h"

#include "passes/node_table.h"

#include <stdlib.h>

struct member {
    ir_value node;
    int position;
};

static void include(struct arena *arena, struct region *region, ir_value node) {
    if (!table_find_node(&region->positions, node) &&
        table_add_node(arena, &region->positions, node, sizeof(struct member)))
        (void)LIST_PUSH(arena, &region->nodes, node);
}

static int compare_ids(const void *a, const void *b) {
    return (*(const ir_value *)a)->id - (*(const ir_value *)b)->id;
}

bool region_between(struct arena *arena, struct region *region, value_list variables,
                    value_list values, flow_filter *follows) {
    *region = (struct region){0};
    int first = MAX_NODES;
    for (int i = 0; i < variables.count; i++) {
        first = MIN(first, variables.items[i]->id);
        include(arena, region, variables.items[i]);
    }
    for (int i = 0; i < values.count; i++) include(arena, region, values.items[i]);
    for (int next = 0; next < region->nodes.count; next++) {
        ir_value node = region->nodes.items[next];
        for (int i = 0; i < node->operand_count; i++)
            if (node->operands[i]->id > first && (!follows || follows(node, i)))
                include(arena, region, node->operands[i]);
    }
    if (arena_failed(arena)) return false;

    if (region->nodes.count)
        qsort((void *)region->nodes.items, region->nodes.count, sizeof(ir_value), compare_ids);
    for (int i = 0; i < region->nodes.count; i++) {
        struct member *member = table_find_node(&region->positions, region->nodes.items[i]);
        member->position = i;
    }
    return true;
}

int region_position(const struct region *region, ir_value node) {
    const struct member *member = table_find_node(&region->positions, node);
    return member ? member->position : region->nodes.count;
}
