// LFM2's templates show tools but no calls: a client is meant to write those into the assistant's
// content. Nothing can be derived from that, so they get a prelude: Jinja that runs first, and
// writes the calls there as the models' cards spell them. For any thread.
#pragma once

#include "base/text.h"

// Empty for any other template. It has no line break, so errors keep their line numbers.
Text call_prelude_for(Text source);
