/* Draws a module's step in Graphviz's DOT language. */
#ifndef TAUT_IR_PRINT_DOT_H
#define TAUT_IR_PRINT_DOT_H

#include "base/text.h"
#include "ir/module.h"

void print_dot(struct text *text, const struct module *module);

#endif
