// A request's tools as the chat template is to see them. The grammar keeps the request's own.
//
// The result lives in `arena` and borrows from `tools`. Any thread may call this.
#pragma once

#include "engine/text/chat.h"
#include "server/api/api.h"

// Gives each tool a description and parameters, which templates take for granted. A failure is
// recorded in `error`.
Json template_tools_complete(const Json *tools, Arena *arena, ApiError *error);
// Some templates fail on valid schemas, such as a list of types or a parameter with no description.
// Returns complete `tools` as they are, or with simpler parameters if the template takes only
// those.
Json template_tools_fit(const ChatTemplate *chat, const Json *tools, const Json *variables,
                        Arena *arena, ApiError *error);
