// Reads whisper.cpp's files, such as ggml-base.en.bin, into a loader. They get the keys and the
// tensors' names of a Hugging Face folder, so that the family does not have to know. The keys of
// generation_config.json are among the others.
//
// The loader owns the memory, and the thread that builds it calls these. Those without a loader are
// for any thread.
#pragma once

#include "engine/load/loader.h"

// The key of one more member: an array with the raw bytes of each token of text. The end token
// follows those.
#define WHISPER_CPP_TOKENS "text_tokens"
#define WHISPER_CPP_ENDING ".bin"
#define WHISPER_END_TOKEN "<|endoftext|>"

// `path` must live as long as the loader.
bool whisper_cpp_load(Loader *loader, const char *path, Error *error);
// The same for a file that is open.
bool whisper_cpp_read(Loader *loader, const WeightFile *file, Error *error);

// False unless `path` ends in ".bin". The tag of "models/ggml-base.en.bin" is "base.en".
bool whisper_cpp_parse_name(const char *path, Text *tag);
// Whether it also has "ggml" in it, which tells such a file in a repository from PyTorch's.
bool whisper_cpp_has_usual_name(const char *path);
// Whether `wanted` is its tag, its name or more of its path, in any letter case.
bool whisper_cpp_is_called(const char *path, Text wanted);
// Reads only the file's first bytes, and says what else it is: a model of another kind is
// ERROR_UNSUPPORTED. `remote` may be NULL.
bool whisper_cpp_peek(const char *path, const RemoteFiles *remote, Error *error);
// Whether it ends in ".bin" and starts as a model does.
bool whisper_cpp_is_model(const char *path);
