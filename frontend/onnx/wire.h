/* Protocol buffers, to the small extent that protobuf-c leaves to us. */
#ifndef TAUT_FRONTEND_ONNX_WIRE_H
#define TAUT_FRONTEND_ONNX_WIRE_H

#include "base/arena.h"

#include <protobuf-c/protobuf-c.h>

/* A message that lives in the arena, or NULL with the place at which the bytes go wrong. */
void *unpack_message(struct arena *arena, const ProtobufCMessageDescriptor *kind, const void *bytes,
                     size_t length);

typedef LIST(void *) message_list;

/* The messages in a field of another, even if that field is newer than the schema in use. */
message_list messages_in_field(struct arena *arena, const ProtobufCMessage *message,
                               uint64_t number, const ProtobufCMessageDescriptor *kind);

#endif
