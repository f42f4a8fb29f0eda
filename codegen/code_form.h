/* The forms in which CPU code can be written. A build without LLVM can name them too. */
#ifndef TAUT_CODEGEN_CODE_FORM_H
#define TAUT_CODEGEN_CODE_FORM_H

enum code_form { CODE_OBJECT, CODE_LLVM_IR, CODE_ASSEMBLY };

#endif
