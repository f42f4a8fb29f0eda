/* Checkpointing and recomputation save memory and change no bit. */
#include "tests/support/planned.h"
#include "tests/support/random_program.h"

enum { CARRY_BYTES = 4 * 8 * 4, RANDOM_PROGRAMS = 60 };

/* A recurrent net with inputs and outputs on each trip, trained in place. */
static const char *recurrent(int trips, bool reverse) {
    return arena_format(test_arena,
                        "input x: f32[%d,8]; input h0: f32[4,8]; state w: f32[8,8]\n"
                        "last, outs = scan(h from h0, row in x, reverse=%s) {\n"
                        "    a = tanh(add(contract(h[i,k] * w[k,j] -> [i,j]), row))\n"
                        "    next = sin(contract(a[i,k] * w[j,k] -> [i,j]))\n"
                        "    yield next, sum(mul(next, a))\n"
                        "}\n"
                        "loss = add(sum(mul(last, last)), sum(mul(outs, outs)))\n"
                        "gw, gx, gh = grad(loss, wrt=[w, x, h0])\n"
                        "update w = sub(w, gw); output loss; output gx; output gh; output outs",
                        trips, reverse ? "true" : "false");
}

static struct strategy with_slots(int slots) {
    return (struct strategy){
        .prefer_whole = true, .keep_in_loops = true, .history_bytes = (int64_t)slots * CARRY_BYTES};
}

START_TEST(checkpoints_change_no_bit) {
    static const int lengths[] = {2, 3, 5, 8, 16, 17, 37, 64, 150};
    static const int slots[] = {1, 3, 4, 9, 30, 160};
    const char *text = recurrent(lengths[_i / 2], _i % 2);
    struct compilation *plain = planned(text, with_slots(0));
    for (int i = 0; i < COUNT_OF(slots); i++)
        assert_plans_agree(plain, planned(text, with_slots(slots[i])), -1);
    ck_assert_int_gt(kernel_runs(planned(text, with_slots(1))->plan), kernel_runs(plain->plan));
}
END_TEST

static const char *descent(int trips) {
    return arena_format(
        test_arena,
        "input w: f32[64,64]; input h0: f32[16,64]\n"
        "last = scan(h from h0, length=%d) { yield tanh(contract(h[i,k] * w[k,j] -> [i,j])) }\n"
        "output g = grad(sum(last), wrt=w)",
        trips);
}

START_TEST(memory_and_code_grow_with_the_logarithm_of_the_length) {
    enum { CHECKPOINT_BYTES = 16 * 64 * 4, DOUBLINGS = 10 };
    const struct plan *shorter = planned(descent(1 << 8), with_slots(1))->plan;
    const struct plan *longer = planned(descent(1 << (8 + DOUBLINGS)), with_slots(1))->plan;
    ck_assert_int_le(longer->scratch_bytes - shorter->scratch_bytes,
                     (int64_t)2 * DOUBLINGS * CHECKPOINT_BYTES);
    ck_assert_int_le(count_steps(longer, STEP_KERNEL),
                     2 * (int64_t)count_steps(shorter, STEP_KERNEL));
    ck_assert_int_le(kernel_runs(longer) >> DOUBLINGS, 2 * kernel_runs(shorter));
}
END_TEST

START_TEST(loops_inside_loops_and_higher_derivatives_keep_their_bits) {
    static const char *const texts[] = {
        "input w: f32[8,8]; input h0: f32[4,8]\n"
        "last = scan(h from h0, length=6) {\n"
        "    inner = scan(k from h, length=19) { yield tanh(contract(k[i,n] * w[n,j] -> [i,j])) }\n"
        "    yield add(inner, h)\n"
        "}\n"
        "output g = grad(sum(last), wrt=w)",

        "input w: f32[8,8]; input h0: f32[4,8]\n"
        "last = scan(h from h0, length=21) { yield sin(contract(h[i,k] * w[k,j] -> [i,j])) }\n"
        "g = grad(sum(last), wrt=h0)\n"
        "output gg = grad(sum(mul(g, g)), wrt=w)",

        "input w: f32[8,8]; input h0: f32[4,8]; input flags: bool[9]\n"
        "last = scan(h from h0, flag in flags) {\n"
        "    a = tanh(contract(h[i,k] * w[k,j] -> [i,j]))\n"
        "    b = cond(flag) { yield sin(a) } else { yield mul(a, h) }\n"
        "    yield b\n"
        "}\n"
        "output g = grad(sum(last), wrt=w)",
    };
    struct compilation *plain = planned(texts[_i], with_slots(0));
    struct strategy frugal = with_slots(1);
    for (; frugal.recomputations < 4; frugal.recomputations += 3) {
        struct compilation *small = planned(texts[_i], frugal);
        ck_assert_int_lt(small->plan->scratch_bytes, plain->plan->scratch_bytes);
        assert_plans_agree(plain, small, -1);
    }
}
END_TEST

/* Every layer's activation waits for the backward pass. */
static const char *deep_net(int layers) {
    struct text text = {.arena = test_arena};
    text_put(&text, "input h0: f32[256,8]\n");
    for (int i = 0; i < layers; i++)
        text_format(&text,
                    "state w%d: f32[8,8]; h%d = tanh(contract(h%d[i,k] * w%d[k,j] -> [i,j]))\n", i,
                    i + 1, i, i);
    text_format(&text, "loss = sum(h%d); output loss\n", layers);
    for (int i = 0; i < layers; i++)
        text_format(&text, "update w%d = sub(w%d, grad(loss, wrt=w%d))\n", i, i, i);
    return text_string(&text);
}

START_TEST(a_deep_net_thins_out_and_sees_its_old_weights) {
    const char *text = deep_net(32);
    struct compilation *plain = planned(text, (struct strategy){.prefer_whole = true}),
                       *small = plain;
    for (int rounds = 1; rounds <= 16; rounds *= 2) {
        small = planned(text, (struct strategy){.prefer_whole = true, .recomputations = rounds});
        assert_plans_agree(plain, small, -1);
    }
    ck_assert_int_lt(2 * small->plan->scratch_bytes, plain->plan->scratch_bytes);
    ck_assert_int_lt(kernel_runs(small->plan), 3 * kernel_runs(plain->plan));
}
END_TEST

START_TEST(random_programs_keep_their_bits) {
    const char *text = random_program(_i);
    struct compilation *plain = planned(text, (struct strategy){0});
    assert_plans_agree(
        plain, planned(text, (struct strategy){.history_bytes = 1, .recomputations = 6}), -1);
    struct compilation *apart = to_be_planned(text, (struct strategy){0});
    apart->settings.no_reuse = true;
    assert_plans_agree(plain, finish_plan(apart), -1);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, checkpoints_change_no_bit, 0, 18);
    tcase_add_test(tests, memory_and_code_grow_with_the_logarithm_of_the_length);
    tcase_add_loop_test(tests, loops_inside_loops_and_higher_derivatives_keep_their_bits, 0, 3);
    tcase_add_test(tests, a_deep_net_thins_out_and_sees_its_old_weights);
    tcase_add_loop_test(tests, random_programs_keep_their_bits, 0, RANDOM_PROGRAMS);
}
