#include "engine/text/turn/deriver.h"
#include "engine/text/turn/harmony.h"

#define ANALYSIS HARMONY_CHANNEL "analysis" HARMONY_MESSAGE

// Harmony is built in, since gpt-oss writes headers in more ways than its template shows.
static bool is_harmony(Text source) {
    return cut_before(source, HARMONY_CHANNEL).data && cut_before(source, HARMONY_MESSAGE).data;
}

// As Command R7B's <|START_RESPONSE|> and <|END_RESPONSE|>.
static void derive_content_markers(Deriver *deriver) {
    Text lead = cut_before(deriver->answer, MARK_CONTENT), close;
    if (!lead.data) return;
    Text calls = render_calls(deriver, 1, TEXT_ARGUMENT), calls_lead = cut_before(calls, MARK_TOOL);
    size_t start = header_size(deriver, calls_lead.data ? calls_lead : lead);
    Text open = skip_empty_thought(deriver, text_slice(lead, start, lead.size));
    // A word keeps its blanks, which tell it from the start of a longer one.
    Text solid = turn_trim_end(open);
    if (solid.size && !isalnum((uint8_t)solid.data[solid.size - 1])) open = solid;
    if (!open.size || open.size > MAX_MARKER_BYTES ||
        before_end_token(deriver, open).size < open.size)
        return;
    before_turn_end(deriver, cut_after(calls, MARK_TEXT), &close);
    deriver->format->content_open = text_of(keep_markup(deriver, open));
    if (close.size <= MAX_MARKER_BYTES)
        deriver->format->content_close = text_of(keep_markup(deriver, close));
}

bool turn_derive(TurnFormat *format, const TurnSampler *sampler, const Tokenizer *tokenizer,
                 Arena *arena, Error *error) {
    static const CallFormat harmony_calls = {.is_message = true};
    *format = (TurnFormat){0};
    Deriver deriver = {sampler, tokenizer, arena, format};
    deriver.answer = render_sample(&deriver, (TurnSample){.content = MARK_CONTENT});
    deriver.prompt = render_sample(&deriver, (TurnSample){SAMPLE_PROMPT});
    if (text_equal(deriver.prompt, render_sample(&deriver, (TurnSample){SAMPLE_ABSENT})))
        deriver.prompt = MISSING;
    if (is_harmony(sampler->source)) {
        format->thinking = (ThinkingMarkers){TEXT(ANALYSIS),
                                             TEXT(HARMONY_END),
                                             TEXT(ANALYSIS),
                                             TEXT(HARMONY_NEXT),
                                             TEXT(HARMONY_CHANNEL "final" HARMONY_MESSAGE),
                                             .is_built_in = true};
    } else {
        derive_thinking(&deriver);
        derive_content_markers(&deriver);
    }
    Text source = sampler->source_with_tools;
    if (is_harmony(source) && cut_before(source, "<|call|>").data) {
        format->calls = &harmony_calls;
    } else if (!turn_has_headers(&format->thinking)) {
        derive_calls(&deriver);
    }
    return !deriver.failed || error_memory(error);
}
