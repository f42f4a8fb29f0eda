target_sources(bench_workloads_test PRIVATE ${PROJECT_SOURCE_DIR}/bench/workloads/steps.c)
