/* Events. The simulator has no time, so its clock counts work: a launch takes one microsecond and a
 * product ten, which lets a test see that each time is put down to the right launch. */
#include "tests/cudasim/stream.h"

enum { LAUNCH_MICROSECONDS = 1, PRODUCT_MICROSECONDS = 10 };

struct CUevent_st {
    struct object object;
    bool happened;
    int64_t microseconds;
};

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    ENTER(0);
    if (Flags != CU_EVENT_DEFAULT) return REFUSE(CUDA_ERROR_INVALID_VALUE, "no flag is simulated");
    *phEvent = new_object("event", sizeof **phEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    ENTER(RELEASES);
    return release_object(hEvent, "event") ? outcome : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult run_event(const void *details) {
    CUevent event = *(const CUevent *)details;
    if (!check_object(event, "event")) return CUDA_ERROR_LAUNCH_FAILED;
    event->happened = true;
    event->microseconds =
        cudasim.kernels * LAUNCH_MICROSECONDS + cudasim.products * PRODUCT_MICROSECONDS;
    return CUDA_SUCCESS;
}

/* A capture makes a node only of an external event, and takes any other as an order of streams. */
CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned flags) {
    ENTER(IN_CAPTURE);
    if (!check_object(hEvent, "event")) return CUDA_ERROR_INVALID_HANDLE;
    bool captured = hStream && hStream == capture.stream;
    if (flags == CU_EVENT_RECORD_EXTERNAL && !captured)
        return REFUSE(CUDA_ERROR_ILLEGAL_STATE, "an event is external only in a capture");
    hEvent->happened = false;
    if (captured && flags != CU_EVENT_RECORD_EXTERNAL) return CUDA_SUCCESS;
    return submit(hStream, run_event, (const void *)&hEvent, sizeof hEvent);
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    ENTER(0);
    if (!check_object(hStart, "event") || !check_object(hEnd, "event"))
        return CUDA_ERROR_INVALID_HANDLE;
    if (!hStart->happened || !hEnd->happened)
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "an event has not happened");
    *pMilliseconds = 1e-3F * (float)(hEnd->microseconds - hStart->microseconds);
    return CUDA_SUCCESS;
}
