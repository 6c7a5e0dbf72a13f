// A reading: one request for embeddings or a ranking, from its ticket to its reply.
//
//   the pool: read, tokenize, submit    the engine: a readout for each input    the pool: write
//
// It ends with its ticket, and cancels what is left if the client leaves. For the loop's thread.
#pragma once

#include "server/routes/ticket.h"

TicketHandler reading_embed, reading_rank;
