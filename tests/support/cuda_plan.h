/* A plan for CUDA, and what the generator makes of it. None of this needs a GPU. */
#ifndef TAUT_TESTS_SUPPORT_CUDA_PLAN_H
#define TAUT_TESTS_SUPPORT_CUDA_PLAN_H

#include "codegen/cuda/generate.h"
#include "passes/compilation.h"

/* For sm_90, unless the options, such as "arch=sm_75 tf32=true", say otherwise. */
struct settings cuda_settings(const char *option_words);
struct compilation *cuda_plan(const struct module *module, const char *option_words);
struct compilation *cuda_plan_of(const char *text, const char *option_words);

const char *cuda_source_of(const struct compilation *compilation);
struct cuda_report cuda_report_of(const struct compilation *compilation);

#endif
