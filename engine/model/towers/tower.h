// A tower turns a view of a picture into *features*: rows that the decoder takes in place of
// tokens. It is one more program, with its own settings and its own checkpoint.
//
// Its rows are patches of pixels. Each square of patches becomes one row of features, and a
// square's patches are consecutive rows. Every patch attends to all others, so the program is cut
// into stages between the storing of a layer's keys and its attention. A stage can then take a
// view's rows a few at a time. Between stages they wait in *stashes* on the host.
//
// A tower never changes once it is built, and any thread may read it.
#pragma once

#include "engine/media/layout.h"
#include "engine/model/builder/model_program.h"
#include "engine/model/builder/stashes.h"
#include "engine/model/config/config.h"

enum {
    TOWER_USUAL_MOST_TOKENS = 4096,
    TOWER_MOST_TAPS = MOST_STASHED_TAPS,
    TOWER_MOST_PATCH_SIDE = 64,
    TOWER_MOST_SQUARE_SIDE = 8,
    TOWER_MOST_VIEW_PATCHES = 1 << 18,
};

// Learned positions, which are added to the patches.
typedef struct {
    enum {
        POSITIONS_NONE,
        POSITIONS_GRID, // a square, which is stretched over the view
        POSITIONS_AXES, // the sum of one for the column, and one for the row
    } kind;
    const Tensor *tensor;
    int side;            // of the grid; or how many of each axis are used
    bool axes_alternate; // in the tensor
} Positions;

// What the model's own processor does to a picture.
typedef struct {
    Filter filter;
    float mean[3], deviation[3];               // of each colour, from 0 to 1
    int longest_edge, tile_side, least_pixels; // each for the kinds that have such a thing
    bool never_tiles;
    int most_tokens; // rows of features
} Processor;

typedef struct TowerKind TowerKind;

typedef struct Tower {
    const TowerKind *kind;
    const ModelProgram *program;
    ModelConfig config;
    Processor processor;
    Positions positions;
    int patch_side;    // in pixels
    int square_side;   // in patches
    bool colours_last; // a patch is [row][column][colour], and not [colour][row][column]
    int tap_layers[TOWER_MOST_TAPS], tap_count;
    int text_width;
    float text_epsilon;
} Tower;

// What a kind reads its settings from.
typedef struct {
    Reader vision;    // config.json's vision_config, or a GGUF file's keys
    Reader whole;     // all of config.json; it has no object in a GGUF file
    Reader processor; // likewise, preprocessor_config.json
    Reader text;      // the decoder's
} TowerFiles;

// Each file of this folder lists one or a few.
struct TowerKind {
    const char *name;        // GGUF's clip.projector_type
    const char *model_types; // of config.json, with '|' between
    const Convention *gguf, *folder;
    // `decoder` has been read, and gets what it has to know about pictures.
    void (*read)(const TowerFiles *files, Tower *tower, ModelConfig *decoder);
    void (*describe)(struct Builder *builder);
    Layout (*lay_out)(const Tower *tower, Size picture, int most_tokens);
    int low_tokens; // the most with `detail: low`

    const char *mark;        // what a chat template writes for a picture
    const char *placeholder; // the token that stands in the rows of features
    bool blanks_tokens;      // the decoder sees token 0 there
    bool has_ranges_by_row;  // text follows each row of squares, and not each view
    // Appends the text that stands before a range of features, or after the last one.
    void (*spell)(const Layout *layout, int range, bool is_end, Buffer *text);
};

// Whether a model's own files have a tower, of any kind: a folder, or a blob of Ollama's.
bool tower_is_in(const Checkpoint *checkpoint);

// Fills `tower` and its `program`, and the decoder's `sight`. `most_tokens` may be 0.
bool tower_build(Tower *tower, ModelProgram *program, const Checkpoint *checkpoint,
                 ModelConfig *decoder, int most_tokens, bool quantizes, Error *error);

static inline int tower_feature_width(const Tower *tower) {
    return (1 + tower->tap_count) * tower->text_width;
}

static inline size_t tower_feature_bytes(const Tower *tower, int token_count) {
    return (size_t)token_count * tower_feature_width(tower) * sizeof(float);
}

// In pixels.
static inline int tower_square_pixels(const Tower *tower) {
    return tower->patch_side * tower->square_side;
}

// How many squares a view has each way.
static inline Size tower_squares(const Tower *tower, const Layout *layout) {
    int side = tower_square_pixels(tower);
    return (Size){layout->view.width / side, layout->view.height / side};
}

static inline int tower_view_tokens(const Tower *tower, const Layout *layout) {
    Size squares = tower_squares(tower, layout);
    return squares.width * squares.height;
}

static inline int tower_tokens(const Tower *tower, const Layout *layout) {
    return layout_view_count(layout) * tower_view_tokens(tower, layout);
}

// How many consecutive rows of the prompt its features take at a time.
static inline int tower_range_tokens(const Tower *tower, const Layout *layout) {
    return tower->kind->has_ranges_by_row ? tower_squares(tower, layout).width
                                          : tower_view_tokens(tower, layout);
}

// The most that any view has.
int tower_most_view_tokens(const Tower *tower);

// The rows of features that are held at once: those of two pictures, so that one can be encoded
// while the decoder reads the other.
static inline int tower_most_held_tokens(const Tower *tower) {
    return 2 * MAX(tower->processor.most_tokens, tower_most_view_tokens(tower));
}

Layout tower_lay_out(const Tower *tower, Size picture, bool is_low_detail);
