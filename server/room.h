// Which slots may be awake together: it finds room for those that are wanted, in the order in which
// they came to be, by putting others to sleep. For the loop's thread.
//
// The idle go first, the least recently used of them first. A busy one holds new requests back and
// drains; it then waits its own turn, so no model starves. A pinned one stays.
#pragma once

#include "server/slot.h"

typedef TAILQ_HEAD(SlotList, Slot) SlotList;

typedef struct {
    int awake_count;
    uint64_t memory_bytes;
} Room;

// Starts all the wakes and sleeps that it can. One model alone always has room.
void room_update(SlotList *slots, Room limit);
