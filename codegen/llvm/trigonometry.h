/* Sine, cosine and arc tangent, for every argument. docs/cpu.md gives their error bounds. */
#ifndef TAUT_CODEGEN_LLVM_TRIGONOMETRY_H
#define TAUT_CODEGEN_LLVM_TRIGONOMETRY_H

#include "codegen/llvm/real.h"

LLVMValueRef real_sin(const struct reals *reals, LLVMValueRef x);
LLVMValueRef real_cos(const struct reals *reals, LLVMValueRef x);
LLVMValueRef real_atan(const struct reals *reals, LLVMValueRef x);

#endif
