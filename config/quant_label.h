// The quant in the name of a GGUF file, by which users choose between a repository's files. Any
// thread may call it.
#pragma once

#include "base/text.h"

// The last word of `stem` that names a number format, such as "Q4_K_M"; or an empty text.
Text quant_label(Text stem);
// Whether a folder is named for a quant and nothing else, as "Q8_0" and "UD-Q4_K_XL" are.
bool quant_names_folder(Text name);
