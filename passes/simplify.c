/* The order of the algebraic rewrites. Each makes openings for others, so some run twice; the list
 * is fixed, which keeps the time linear. */
#include "passes/simplify.h"

#include "passes/algebra/rewrites.h"

void simplify(struct compilation *compilation) {
    static const struct rewrite *const rewrites[] = {
        &local_rewrite,
        /* Loops next, so that the rest sees only work that is needed. */
        &prune_blocks,
        &clean_blocks,
        &merge_twin_scans,
        &clean_blocks,
        &prune_blocks,
        &clean_blocks,
        /* Less arithmetic. */
        &collect_weights,
        &expand_distances,
        &regroup_products,
        &collect_weights,
        &start_sums_early,
        &collect_weights,
        &factor_products,
        &regroup_products,
        /* Fewer and larger products. */
        &hoist_from_scans,
        &clean_blocks,
        &prune_blocks,
        &multiply_tables,
        &join_products,
        &collect_weights,
        &place_scales,
        &merge_siblings,
    };
    static const struct rewrite *const frugal[] = {&sink_into_scans, &clean_blocks, &prune_blocks};
    run_rewrites(compilation, rewrites, COUNT_OF(rewrites));
    if (compilation->strategy.keep_in_loops) run_rewrites(compilation, frugal, COUNT_OF(frugal));
}

void tidy(struct compilation *compilation) {
    static const struct rewrite *const rewrites[] = {&clean_blocks, &prune_blocks};
    run_rewrites(compilation, rewrites, COUNT_OF(rewrites));
}
