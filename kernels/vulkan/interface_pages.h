// The part of interface.h for the shaders that work on pages: attention and recurrent layers.

#define DELTA_CHANNELS 32 // of the values, in a workgroup of the delta rule
#define RUNS_AT_ONCE 16   // of the delta rule or the scan
#define PART_CHANNELS 128 // of a head, that a workgroup of attention sums at a time
// A workgroup's registers hold the sums of so many parts of a latent. It scores once for them all.
#define LATENT_OWN_PARTS(query_count) (32 / (query_count))

STRUCTURE(CacheShape) {
    int32_t page_offset;
    int32_t group_and_reach; // the first in its lowest byte: push constants have no room for both
    int32_t window;
    int32_t head_count, kv_head_count, head_size;
    int32_t key_bits, value_bits; // 16 for halves
};

STRUCTURE(StorePush) {
    Dispatch dispatch;
    uint64_t queries, keys, values, frequencies, long_frequencies, temperatures, axes;
    int32_t frequency_count, pairs_halves, period, temperature_count, latent_size;
    float magnitude;
    CacheShape cache;
};

// Three small numbers in one constant. The last is 1 if scores have a cap or a bias.
#define ATTENTION_TRAITS(key_bits, value_bits, adjusts)                                            \
    ((key_bits) | (value_bits) << 8 | (adjusts) << 16)

// Constants: the chunks of a head, the queries of a workgroup, the traits, and the chunks of a
// latent.
STRUCTURE(AttentionPush) {
    Dispatch dispatch;
    uint64_t queries, target, slots, sinks, latent_queries, distance_bias;
    float scale, cap;
    int32_t bias_reach, most_tasks;
    CacheShape cache;
};

STRUCTURE(ScoresPush) {
    Dispatch dispatch;
    uint64_t queries, target;
    uint32_t heads;
    int32_t width, memory_size;
    float scale;
    CacheShape cache;
};

// Constant of the delta rule and the scan: the head size.
STRUCTURE(RecurrencePush) {
    Dispatch dispatch;
    uint64_t source, target, weight, bias, decays, gains, skips;
    int32_t key_head_count, value_head_count, pairs_halves, is_linear;
    int32_t width, value_width; // of the input, and of its values
    int32_t strip_floats, first_strip, page_strip_count;
};
