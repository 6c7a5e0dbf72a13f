// The flags of `vllm serve`, as peer_flags.h describes them. They work only on the command line.
#pragma once

#include "config/peer_flags.h"

#define VLLM "vLLM"

// NULL if vLLM has no such flag, or if pagoda's own of that name means the same. For a few, that
// depends on `value`, the argument that follows. A flag may name one member, as in --flag.member.
const PeerFlag *vllm_flag_find(Text flag, const char *value);
// The JSON object that `--flag.first.second VALUE` stands for, given "first.second". NULL if memory
// runs out.
const char *vllm_flag_nest(Text keys, const char *value, Arena *arena);
