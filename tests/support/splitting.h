// Looks at how a card has split the attention of its last batch.
#pragma once

#include "kernels/device.h"

typedef enum { UNSPLIT, BY_SECTIONS, BY_SPANS } Splitting;

// Of the batch's first row, and in a program with a memory, of its attention to that. The choice
// depends on the card's size, so this checks only cards of two processors, as emulated and software
// ones are.
void expect_splitting(const Device *device, Splitting expected);
