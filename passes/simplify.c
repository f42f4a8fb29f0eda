/* The order of the algebraic rewrites. Each makes openings for others, so some run twice; the list
 * is fixed, which keeps the time linear. */
#include "passes/simplify.h"

#include "passes/algebra/rewrites.h"

void simplify(struct compilation *compilation) {
    static const struct rewrite *const rewrites[] = {
        &prune_blocks,     &clean_blocks,  &merge_twin_scans, &clean_blocks,    &prune_blocks,
        &clean_blocks,     &local_rewrite, &regroup_products, &factor_products, &regroup_products,
        &hoist_from_scans, &clean_blocks,  &prune_blocks, &multiply_tables, &join_products, &merge_siblings,
    };
    run_rewrites(compilation, rewrites, COUNT_OF(rewrites));
}

void tidy(struct compilation *compilation) {
    static const struct rewrite *const rewrites[] = {&clean_blocks, &prune_blocks};
    run_rewrites(compilation, rewrites, COUNT_OF(rewrites));
}

void prune_step(struct compilation *compilation) {
    static const struct rewrite *const rewrites[] = {&prune_blocks};
    run_rewrites(compilation, rewrites, COUNT_OF(rewrites));
}
