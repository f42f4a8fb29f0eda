/* Written by scripts/fit_coefficients.py. Polynomials start at the highest power. */
#ifndef TAUT_CODEGEN_LLVM_COEFFICIENTS_H
#define TAUT_CODEGEN_LLVM_COEFFICIENTS_H

#include <stdint.h>

/* exp(r) = 1 + r + r^2 P(r), to 26.2 bits. */
static const double exp_f32[] = {0x1.6bec12p-10, 0x1.12279cp-7, 0x1.555674p-5, 0x1.5554b0p-3,
                                 0x1.fffffep-2};

/* 2 atanh(s) = 2 s + s^3 P(s^2), to 30.2 bits. */
static const double log_f32[] = {0x1.31e40ap-2, 0x1.995eb0p-2, 0x1.55557ap-1};

/* 2 atanh(s) = 2 s + s^3 P(s^2), to 27.7 bits. */
static const double softplus_f32[] = {0x1.1eff84p-2, 0x1.1eb4bep-2, 0x1.99d28ep-2, 0x1.555500p-1};

/* sin(x) = x + x^3 P(x^2), to 28.0 bits. */
static const double sin_f32[] = {-0x1.994136p-13, 0x1.110734p-7, -0x1.555546p-3};

/* cos(x) = 1 + x^2 P(x^2), to 33.9 bits. */
static const double cos_f32[] = {0x1.9913d8p-16, -0x1.6c07e6p-10, 0x1.55553cp-5, -0x1.000000p-1};

/* atan(x) = x + x^3 P(x^2), to 25.8 bits. */
static const double atan_f32[] = {0x1.7ed3acp-9, -0x1.0c2cdep-6, 0x1.61fe8ap-5, -0x1.355708p-4,
                                  0x1.b4e154p-4, -0x1.230ae2p-3, 0x1.9978f4p-3, -0x1.5554dcp-2};

/* erf(x) = x + x P(x^2), to 29.6 bits. */
static const double erf_f32[] = {0x1.496a1cp-14, -0x1.a3f6f6p-11, 0x1.5405b0p-8, -0x1.b7f90cp-6,
                                 0x1.ce2cf8p-4,  -0x1.81273ep-2,  0x1.06eba8p-3};

/* erfc(1 + t) = exp(P(t)), to 25.9 bits. */
static const double erfc_f32[] = {-0x1.2d614ep-10, 0x1.27b4c0p-7,  -0x1.5012bap-5,
                                  -0x1.afbb80p-1,  -0x1.51c964p+1, -0x1.d97fc0p+0};

/* log(2) in parts. The first times any exponent is exact. */
static const double log_two_f32[] = {0x1.62e000p-1, 0x1.0bfbe8p-15};

/* pi / 2 in parts. All but the last times n < 2^12 are exact. */
static const double half_pi_f32[] = {0x1.922000p+0, -0x1.2ae000p-18, -0x1.dea000p-31,
                                     0x1.184698p-44};

/* exp(r) = 1 + r + r^2 P(r), to 61.7 bits. */
static const double exp_f64[] = {
    0x1.1ee8833b8fd56p-29, 0x1.af5e953ff3f22p-26, 0x1.27e53639f6cb8p-22, 0x1.71ddf86dde7bbp-19,
    0x1.a01a017bbb7a1p-16, 0x1.a01a01afd9dd0p-13, 0x1.6c16c16c1f0a9p-10, 0x1.111111110f6cdp-7,
    0x1.555555555553fp-5,  0x1.5555555555559p-3,  0x1.000000p-1};

/* 2 atanh(s) = 2 s + s^3 P(s^2), to 59.5 bits. */
static const double log_f64[] = {0x1.2f07f088450d8p-3, 0x1.39a17d12acc4bp-3, 0x1.7466412b19fb0p-3,
                                 0x1.c71c51ff01f92p-3, 0x1.24924941fd052p-2, 0x1.999999997fcf2p-2,
                                 0x1.5555555555592p-1};

/* 2 atanh(s) = 2 s + s^3 P(s^2), to 59.4 bits. */
static const double softplus_f64[] = {
    0x1.5ca00e8bbcca4p-3, 0x1.55857fe3a1204p-4, 0x1.efe295426158dp-4, 0x1.1067192762516p-3,
    0x1.3b1de8fa55a14p-3, 0x1.745cb3581ba23p-3, 0x1.c71c74215e6f3p-3, 0x1.2492492081ecfp-2,
    0x1.99999999a08abp-2, 0x1.5555555555535p-1};

/* sin(x) = x + x^3 P(x^2), to 57.9 bits. */
static const double sin_f64[] = {0x1.5d8e6b60f2aadp-33, -0x1.ae5e55e037571p-26,
                                 0x1.71de356203a4ap-19, -0x1.a01a019bf7748p-13,
                                 0x1.111111110f79ep-7,  -0x1.5555555555548p-3};

/* cos(x) = 1 + x^2 P(x^2), to 64.5 bits. */
static const double cos_f64[] = {
    -0x1.8f73a2f6a2354p-37, 0x1.1ee96981a10c9p-29, -0x1.27e4f72656e63p-22, 0x1.a01a019b25b0dp-16,
    -0x1.6c16c16c13b46p-10, 0x1.5555555555539p-5,  -0x1.000000p-1};

/* atan(x) = x + x^3 P(x^2), to 57.6 bits. */
static const double atan_f64[] = {
    0x1.bbc5b0ed987eep-17, -0x1.3f1ce096cc2e3p-13, 0x1.b3dccdf1dbbf5p-11, -0x1.7a23dc29d1058p-9,
    0x1.d7a3783483b75p-8,  -0x1.c780084776012p-7,  0x1.683422eb51f5ap-6,  -0x1.e9f2bf2acf1b8p-6,
    0x1.2c2bf5a71a6b2p-5,  -0x1.59a2c271119d0p-5,  0x1.82da57fc52353p-5,  -0x1.ae5e4ab49b829p-5,
    0x1.e1bb9cbc63199p-5,  -0x1.110e50438bdcap-4,  0x1.3b13667b44712p-4,  -0x1.745d11ab74464p-4,
    0x1.c71c717f9cbedp-4,  -0x1.249249237e4b8p-3,  0x1.9999999995554p-3,  -0x1.5555555555526p-2};

/* erf(x) = x + x P(x^2), to 56.9 bits. */
static const double erf_f64[] = {
    -0x1.abae8d20044f3p-31, 0x1.d71b24b5739a4p-27, -0x1.5c0729df7d6ebp-23, 0x1.b97fd44b79927p-20,
    -0x1.f4ca4d79c9d9ap-17, 0x1.f9a2baa99b6c7p-14, -0x1.c02db03ddcb21p-11, 0x1.565bccf92b4c7p-8,
    -0x1.b82ce311fa946p-6,  0x1.ce2f21a040d16p-4,  -0x1.812746b0379bdp-2,  0x1.06eba8214db68p-3};

/* erfc(1 + t) = exp(P(t)), to 53.1 bits. */
static const double erfc_f64[] = {
    -0x1.277a39e02edddp-35, 0x1.dc19c51a60528p-32,  -0x1.79700a2199b4ap-33, -0x1.381a7640e2f88p-25,
    0x1.a8ff3b0419d3fp-22,  -0x1.43b70ecf25a12p-19, 0x1.4e8827a313024p-17,  -0x1.cc30f89033d94p-16,
    0x1.bb514c6155ca2p-16,  0x1.f195d1701d4e9p-13,  -0x1.033eeb567199ep-9,  0x1.48c9cedcc5cedp-7,
    -0x1.5477f07c711dcp-5,  -0x1.afabc11a42932p-1,  -0x1.51c9b0006c048p+1,  -0x1.d97fbf27aa2a4p+0};

/* 2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), to 73.5 bits. */
static const double log_tail_f64[] = {
    0x1.eb157a7784966p-4, 0x1.de32eafd77f90p-4, 0x1.1120b8ecfc9e3p-3, 0x1.3b1362a0199b4p-3,
    0x1.745d1832a52afp-3, 0x1.c71c71c57fbc4p-3, 0x1.249249249303bp-2, 0x1.9999999999996p-2};

/* log(2) in parts. The first times any exponent is exact. */
static const double log_two_f64[] = {0x1.62e42fefa3800p-1, 0x1.ef35793c76730p-45};

/* pi / 2 in parts. All but the last times n < 2^24 are exact. */
static const double half_pi_f64[] = {0x1.921fb54000000p+0, 0x1.10b4612000000p-30,
                                     -0x1.676733b000000p-60, 0x1.701b839a25205p-92};

/* 2 / pi, times 2 to this power, lowest word first. */
enum { TWO_OVER_PI_BITS = 1216 };
static const uint64_t two_over_pi[] = {0x56033046fc7b6bab, 0x6bfb5fb11f8d5d08, 0x3d0739f78a5292ea,
                                       0x7527bac7ebe5f17b, 0x4f463f669e5fea2d, 0x6d367ecf27cb09b7,
                                       0xef2f118b5a0a6d1f, 0x1ff897ffde05980f, 0x9c845f8bbdf9283b,
                                       0x3991d639835339f4, 0xe99c7026b45f7e41, 0xe88235f52ebb4484,
                                       0xfe1deb1cb129a73e, 0x06492eea09d1921c, 0xb7246e3a424dd2e0,
                                       0xfe5163abdebbc561, 0xdb6295993c439041, 0xfc2757d1f534ddc0,
                                       0xa2f9836e4e441529, 0x0000000000000000, 0x0000000000000000};

#endif
